"""The confusion matrix, ordinal classes, example errors, and ratios to a reference group."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_error_message,
    get_first_screen_text,
    get_metric_value,
    get_section_text,
    make_binary_predictions,
    make_csv,
    make_multiclass_predictions,
    make_predictions_from_counts,
    write_file,
)
from sklearn.metrics import cohen_kappa_score, confusion_matrix, roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep

import reportgen


def get_confusion_heatmap(report):
    return next(figure.chart for figure in report.document.figures if figure.name == "confusion")


def make_paired_confusions(class_count, row_count=6000):
    """Return predictions in which each class is confused only with the class `class_count // 2` indices away."""
    generator, names = np.random.default_rng(0), np.array([f"kind {n * 7919 % 10007:x}z" for n in range(class_count)])
    y_true = generator.integers(0, class_count, row_count)
    y_pred = np.where(generator.random(row_count) < 0.2, (y_true + class_count // 2) % class_count, y_true)
    return pd.DataFrame({"actual": names[y_true], "predicted": names[y_pred]})


def test_full_matrix_is_drawn_with_confused_classes_adjacent():
    table = make_paired_confusions(40)
    report = reportgen.build(table)
    matrix_classes, cell_counts = list(report.analysis.basis.model.detail.matrix_classes), np.zeros((40, 40))
    for cell in get_confusion_heatmap(report).cells:
        cell_counts[cell.row_index, cell.column_index] = int(cell.text_candidates[0])
        assert abs(cell.row_index - cell.column_index) <= 1
    assert (cell_counts == confusion_matrix(table.actual, table.predicted, labels=matrix_classes)).all()
    assert get_section_text(report, "classes").count("most often taken for") == 10


def test_beyond_40_classes_the_most_confused_are_drawn():
    table = pd.concat(
        [
            make_paired_confusions(200),
            pd.DataFrame({"actual": ["x"] * 99, "predicted": "y"}),
            pd.DataFrame({"actual": ["y"], "predicted": "y"}),
        ]
    )
    chart = get_confusion_heatmap(reportgen.build(table))
    assert len(chart.row_labels) == 20 and {label[0] for label in chart.row_labels[:2]} == {"x", "y"}


@pytest.mark.parametrize(
    "order",
    [
        ["low", "Medium", "high"],
        ["-1", "2", "10"],
        ["0.5", "2", "10.25"],
        ["grade 2", "grade 9", "grade 10"],
        ["1 star", "2 stars", "10 stars"],
        ["Stage II", "Stage IV", "Stage IX"],
        ["strongly_disagree", "neutral", "agree"],
    ],
)
def test_ordinal_classes_are_shown_in_natural_order(order):
    table = pd.DataFrame({"actual": order * 20, "predicted": order[::-1] * 5 + order * 15})
    report = reportgen.build(table)
    assert list(report.analysis.basis.model.detail.matrix_classes) == order
    assert report.to_dict()["models"][0]["metrics"]["weighted_kappa"]["value"] is None


def make_ordinal_predictions(seed, row_count=300, noise=0.8):
    generator = np.random.default_rng(seed)
    y_true = generator.integers(0, 5, row_count)
    return pd.DataFrame(
        {"actual": y_true, "predicted": (y_true + generator.normal(0, noise, row_count)).round().clip(0, 4).astype(int)}
    )


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_weighted_kappa_matches_sklearn_and_counts_an_absent_class(engine):
    table = make_ordinal_predictions(0).replace(2, 3).assign(w=np.arange(300) % 4 + 1)
    report = reportgen.build(table, class_order="0,1,2,3,4", weight="w", engine=engine)
    result, detail = report.to_dict()["models"][0], report.analysis.evaluation.champion.detail
    expected = cohen_kappa_score(
        table.actual, table.predicted, labels=range(5), weights="quadratic", sample_weight=table.w
    )
    assert get_metric_value(result, "weighted_kappa") == pytest.approx(expected)
    assert detail.ordinal_errors.distant_count == table.w[(table.actual - table.predicted).abs() > 1].sum()


@pytest.mark.slow
@pytest.mark.parametrize("repeat_count", [1, 6])
def test_weighted_kappa_interval_has_nominal_coverage(repeat_count):
    population, is_covered = make_ordinal_predictions(999, 400_000), []
    true_kappa = cohen_kappa_score(population.actual, population.predicted, weights="quadratic")
    for seed in range(50):
        table = make_ordinal_predictions(seed, 120).rename_axis("patient_id").reset_index()
        estimate = build_model_result(table.loc[table.index.repeat(repeat_count)], class_order=list("01234"))[
            "metrics"
        ]["weighted_kappa"]
        is_covered.append(estimate["low"] <= true_kappa <= estimate["high"] < estimate["low"] + 0.2)
    assert sum(is_covered) >= 45


def test_class_order_decides_model_selection():
    """Both models have the same accuracy, but only one makes distant ordinal errors."""
    table, generator = make_ordinal_predictions(0, 2000), np.random.default_rng(1)
    random_errors = (table.actual + generator.integers(1, 5, 2000)) % 5
    table["wild"] = random_errors.where(table.actual != table.predicted, table.actual)
    options = {"predicted": ["wild", "predicted"]}
    assert build_json_result(table, **options)["recommendation"]["action"] == "keep"
    report = reportgen.build(table, **options, class_order="0,1,2,3,4")
    assert report.recommendation.action == "switch-model" and "two grades or more off" in get_first_screen_text(report)
    equal_models = table.assign(
        twin=table.groupby("actual").predicted.transform(lambda labels: labels.to_numpy()[::-1])
    )
    assert (
        build_json_result(equal_models, predicted=["twin", "predicted"], class_order="0,1,2,3,4")["recommendation"][
            "action"
        ]
        == "keep"
    )
    assert "leaves out '4'" in get_error_message(table, class_order="0,1,2,3")


EXAMPLES_CSV = make_csv(
    "note,secret,actual,score",
    "near,s3cr3t,1,0.49",
    '"<b>worst</b>\n' + "long " * 99 + '",s3cr3t,1,0.01',
    "second,s3cr3t,1,0.02",
    "loud,s3cr3t,0,0.99",
    ("fine,s3cr3t,1,0.9", 9),
    ("fine,s3cr3t,0,0.1", 9),
)


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
@pytest.mark.slow
def test_examples_are_the_most_confident_errors_and_reach_only_the_page(engine):
    report = reportgen.build(write_file(EXAMPLES_CSV), examples=2, show="note", engine=engine, history="runs")
    table = report.mistakes()
    assert table[["kind", "score"]].to_numpy().tolist() == [["miss", 0.01], ["miss", 0.02], ["false_alarm", 0.99]]
    assert list(table.note[1:]) == ["second", "loud"]
    page = report.to_html()
    assert "&lt;b&gt;worst&lt;/b&gt; long" in page and "long " * 50 not in page and "s3cr3t" not in page
    assert "holds some rows" in get_first_screen_text(report) and "can be wrong" in get_section_text(report, "examples")
    assert "loud" not in report.to_json() + next(Path("runs").iterdir()).read_text()


@pytest.mark.slow
def test_report_keeps_no_rows_without_examples_option():
    report = reportgen.build(write_file(EXAMPLES_CSV))
    assert "loud" not in report.to_html()
    with pytest.raises(reportgen.OptionError, match="holds rows only with the examples option"):
        report.mistakes()


def test_examples_with_lower_is_positive_and_multiclass():
    reversed_report = reportgen.build(
        truth=[1, 1, 0, 1], score=[700, 800, 300, 200], lower_is_positive=True, threshold=500, examples=1
    )
    assert list(reversed_report.mistakes().score) == [800, 300]
    table = make_multiclass_predictions()
    first_example = reportgen.build(table, examples=2).mistakes().iloc[0]
    same_confusion = table[
        (table.truth == first_example.truth) & (table.iloc[:, :4].idxmax(axis=1) == f"prob_{first_example.predicted}")
    ]
    assert first_example.score == pytest.approx(same_confusion[f"prob_{first_example.predicted}"].max())


def test_each_group_is_compared_with_the_reference():
    counts_by_group = {"White": (80, 20, 20, 380), "Black": (80, 60, 20, 340), "Asian": (40, 10, 10, 190)}
    table = pd.concat([make_predictions_from_counts(*counts, race=name) for name, counts in counts_by_group.items()])
    report = reportgen.build(table, by="race", reference="Race=white")
    ratio = report.analysis.basis.model.breakdowns.reference_ratios["race"].ratios["Black"]["false_positive_rate"]
    expected = confint_proportions_2indep(60, 400, 20, 400, compare="ratio", method="log-adjusted")
    assert (ratio.value, ratio.low, ratio.high) == pytest.approx((3, *expected))
    text = get_section_text(report, "groups")
    assert "(15%), against 5% for “White”." in text and "3.00×" in text and "not a ruling on fairness" in text
    assert "has no group 'Green'" in get_error_message(table, by="race", reference="race=Green")
    assert "must be a --by column" in get_error_message(table, by="race", reference="sex=F")


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
@pytest.mark.slow
def test_crossed_groups_have_their_own_roc_auc_and_calibration(engine):
    table = make_binary_predictions().assign(
        race=np.resize(["Asian", "White", "White"], 2000), sex=np.resize(["Female", "Male"], 2000)
    )
    result = build_model_result(table, by="race+Sex", engine=engine)["groups"]["race+sex"]["Asian + Female"]
    group_rows = table[(table.race == "Asian") & (table.sex == "Female")]
    assert get_metric_value(result, "roc_auc") == pytest.approx(
        roc_auc_score(group_rows.actual, group_rows.score), abs=1e-3
    )
    assert get_metric_value(result, "expected_rate") == pytest.approx(group_rows.score.mean(), abs=1e-3)
    assert list(build_model_result(table.rename(columns={"sex": "a+b"}), by="a+b")["groups"]["a+b"]) == [
        "Female",
        "Male",
    ]


def test_every_column_in_the_heading_is_described():
    generator, table = np.random.default_rng(0), make_binary_predictions(30_000)
    table["many"], table["two"] = generator.integers(0, 6, 30_000), generator.choice(["x", "y"], 30_000)
    table["score"] **= 1 + table.many * 0.5 + (table.two == "y") * 0.5
    text = get_section_text(reportgen.build(table, by=["many", "two"]), "groups")
    assert "differ by many and two" in text and "Where two is" in text


def test_integer_score_at_threshold_is_drawn_and_counted_as_positive():
    table = make_binary_predictions().assign(score=lambda table: (table.score * 9).round() + 1)
    scores = reportgen.build(table, threshold=5).analysis.basis.model.detail.scores
    bars = zip(scores.bin_edges, scores.positive_counts, strict=False)
    assert sum(size for edge, size in bars if edge >= scores.threshold_edge) == table.actual[table.score >= 5].sum()
    scaled_table = table.assign(score=table.score / 10)
    curve = reportgen.build(scaled_table).analysis.basis.model.detail.scores.recall_by_threshold
    assert curve.y[curve.x.index(0.7)] == pytest.approx(
        get_metric_value(build_model_result(scaled_table, threshold=0.7), "recall"), abs=1e-3
    )
