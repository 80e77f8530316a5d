"""The search for error slices (--weak-spots)."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    get_error_message,
    get_first_screen_text,
    get_section_text,
    make_binary_predictions,
    make_clustered_predictions,
    make_multiclass_predictions,
    run_command,
    write_file,
)
from scipy.special import expit, logit

import reportgen


def make_customer_predictions(seed, row_count=8000, noise_column_count=6):
    generator, table = np.random.default_rng([seed, 2]), make_binary_predictions(row_count, seed, separation=2)
    table["channel"] = generator.choice(["web", "shop", "phone", "app"], row_count)
    table["age"] = generator.integers(18, 90, row_count)
    for index in range(noise_column_count):
        table[f"x{index}"] = (
            generator.normal(size=row_count) if index % 2 else generator.choice(list("abcde"), row_count)
        )
    return table


def inject_errors(table, row_mask, true_label=1, logit_shift=-2.5):
    return table.assign(score=expit(logit(table.score) + logit_shift * (row_mask & (table.actual == true_label))))


def find_slice_conditions(table, **options):
    return [error_slice["where"] for error_slice in build_json_result(table, weak_spots=True, **options)["weak_spots"]]


@pytest.mark.slow
def test_injected_two_column_slice_is_the_only_one_found_with_its_bound():
    tables = (make_customer_predictions(seed) for seed in range(12))
    slices_by_seed = [
        find_slice_conditions(inject_errors(table, (table.channel == "phone") & (table.age >= 65))) for table in tables
    ]
    assert all(
        len(slices) == 1 and slices[0]["channel"] == "phone" and slices[0]["age"][1] is None
        for slices in slices_by_seed
    )
    assert np.median([abs(slices[0]["age"][0] - 65) for slices in slices_by_seed]) <= 1


@pytest.mark.slow
def test_single_column_slice_has_one_condition_and_an_interval_has_two_bounds():
    tables = [make_customer_predictions(seed) for seed in range(8)]
    assert all(
        find_slice_conditions(inject_errors(table, table.channel == "app", logit_shift=-1.5)) == [{"channel": "app"}]
        for table in tables
    )
    [conditions] = find_slice_conditions(inject_errors(tables[0], tables[0].age.between(40, 49)))
    assert conditions["age"] == pytest.approx([40, 50], abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["independent", "clustered", "weighted", "classes"])
def test_slice_search_false_positive_rate_is_low(kind):
    false_detection_count = 0
    for seed in range(20):
        table, options = make_customer_predictions(seed, 3000), {}
        if kind == "clustered":
            table = make_clustered_predictions(seed, 300).join(
                table.iloc[np.arange(3000) // 10, 2:].reset_index(drop=True)
            )
        elif kind == "weighted":
            table, options = table.assign(w=np.where(table.channel == "web", 20, 1)), {"weight": "w"}
        elif kind == "classes":
            table = make_multiclass_predictions(3000, seed=seed).join(table.iloc[:, 2:])
        false_detection_count += bool(find_slice_conditions(table, **options))
    assert false_detection_count <= 1


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
@pytest.mark.slow
def test_counts_are_exact_when_the_search_uses_a_sample(engine, monkeypatch):
    monkeypatch.setattr("reportgen.evaluation.error_analysis._MAX_STRATUM_ROWS", 700)
    table = inject_errors(make_customer_predictions(0), make_customer_predictions(0).channel == "phone")
    report, slice_rows = reportgen.build(table, weak_spots=True, engine=engine), table[table.channel == "phone"]
    true_positive_count, positive_count = ((slice_rows.score >= 0.5) & slice_rows.actual).sum(), slice_rows.actual.sum()
    assert report.to_dict()["weak_spots"][0]["counts"]["fn"] == positive_count - true_positive_count
    error_share = (positive_count - true_positive_count) / ((table.score < 0.5) & table.actual).sum()
    assert (
        f"It is weak where channel is “phone”. There it catches {true_positive_count} of {positive_count}"
        in get_first_screen_text(report)
    )
    assert f"That is {error_share:.0%} of all misses." in get_first_screen_text(report)


@pytest.mark.slow
def test_costs_order_false_negative_and_false_positive_slices():
    table = make_customer_predictions(1)
    table = inject_errors(inject_errors(table, table.channel == "app"), table.x0 == "a", true_label=0, logit_shift=2)
    assert find_slice_conditions(table, cost_miss=100, cost_false_alarm=1) == [{"channel": "app"}, {"x0": "a"}]
    assert find_slice_conditions(table, cost_miss=1, cost_false_alarm=100) == [{"x0": "a"}, {"channel": "app"}]


def test_ids_free_text_and_derived_columns_are_excluded():
    table = make_customer_predictions(2, noise_column_count=0)
    is_correct = (table.score >= 0.5) == table.actual
    table = table.assign(
        decile=pd.qcut(table.score, 10, labels=False),
        band=np.where(table.score > 0.2, "high", "low"),
        ok=is_correct.map({True: "y", False: "n"}),
        residual=(table.actual - table.score).abs(),
        refund=table.actual * table.age,
        ticket_id=np.where(is_correct, 0, 10**6) + np.arange(8000),
        note=[f"{is_row_correct} {row}" for row, is_row_correct in enumerate(is_correct)],
    )
    search = reportgen.build(table, weak_spots=True, score="score", truth="actual", skip="Age").analysis.slice_search
    assert (search.slices, search.searched_columns) == ((), ("channel",))


def test_slice_under_30_cases_is_not_named():
    table = make_binary_predictions(8000, separation=4).assign(shop=np.resize(["a", "b"], 8000))
    for size, is_named in ((29, False), (30, True)):
        slice_rows = pd.DataFrame({"actual": [1] * size, "score": np.linspace(0.01, 0.4, size), "shop": "secret"})
        assert (
            "secret" in reportgen.build(pd.concat([slice_rows, table]), weak_spots=True, brief=True).to_json()
        ) == is_named


@pytest.mark.slow
def test_minimum_detectable_slice_is_reported_and_detectable():
    report = reportgen.build(make_customer_predictions(3), weak_spots=True)
    minimum_detectable, detection_count = report.analysis.slice_search.minimum_detectable, 0
    assert "A small one could still be hidden: one with under" in get_section_text(report, "spots")
    for seed in range(10):
        table, generator = make_customer_predictions(seed), np.random.default_rng(seed)
        is_in_slice = generator.random(8000) < 1.15 * minimum_detectable.case_count / table.actual.sum()
        is_true_positive = generator.random(8000) < minimum_detectable.value
        table.loc[is_in_slice & (table.actual == 1), "score"] = (generator.random(8000) / 2 + is_true_positive / 2)[
            is_in_slice & (table.actual == 1)
        ]
        detection_count += bool(find_slice_conditions(table.assign(x0=table.x0.where(~is_in_slice, "z"))))
    assert detection_count >= 7


@pytest.mark.slow
def test_slice_search_is_opt_in_and_the_terminal_suggests_it():
    write_file(
        inject_errors(make_customer_predictions(0), make_customer_predictions(0).channel == "phone").to_csv(index=False)
    )
    command_result = run_command("build p.csv -o -")
    assert "add --weak-spots" in command_result.stderr and "phone" not in command_result.stdout
    write_file(make_binary_predictions().to_csv(index=False))
    assert "--weak-spots" not in run_command("build p.csv -o -").stderr
    assert "no other column" in get_section_text(reportgen.build(make_binary_predictions(), weak_spots=True), "spots")
    assert "--skip also needs --weak-spots" in get_error_message(make_binary_predictions(), skip="a")
