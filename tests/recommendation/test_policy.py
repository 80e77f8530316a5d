"""Recommendations on data with a known optimum. Run with -s to see the figures that docs/methods.md quotes."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FRAUD,
    SAMPLES,
    build_json_result,
    get_finding_codes,
    get_report_prose,
    get_section_text,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
    run_command,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm

import reportgen
from reportgen.document.blocks import Note, iter_blocks


def get_recommendation(data=None, **options):
    return reportgen.build(data, **options).recommendation


def compute_success_rate(run_count, is_success):
    success_rate = np.mean([is_success(seed) for seed in range(run_count)])
    print(success_rate)
    return success_rate


def compute_true_rates(threshold, prevalence, separation):
    """Return the recall and false positive rate at `threshold` of the model in `make_binary_predictions`."""
    signal_threshold = (logit(threshold) - logit(prevalence)) / separation + separation / 2
    return norm.sf(signal_threshold - separation), norm.sf(signal_threshold)


def make_two_model_predictions(seed, row_count, champion_separation, challenger_separation):
    generator = np.random.default_rng(seed)
    y_true, shared_noise = generator.random(row_count) < 0.1, generator.normal(size=row_count)

    def generate_scores(separation):
        noise = (shared_noise + generator.normal(size=row_count)) / 2**0.5
        return expit(logit(0.1) + separation * (noise + separation * (y_true - 0.5)))

    return pd.DataFrame(
        {
            "actual": y_true.astype(int),
            "old": generate_scores(champion_separation),
            "new": generate_scores(challenger_separation),
        }
    )


def make_crossing_curves(seed):
    """Return two models: `broad` has the higher ROC AUC, and `sharp` the higher precision at high thresholds."""
    generator, table = (
        np.random.default_rng([seed, 1]),
        make_binary_predictions(20_000, seed, prevalence=0.02, separation=1.8),
    )
    signal = generator.normal(size=20_000) + table.actual * np.where(generator.random(20_000) < 0.55, 4.5, 0.3)
    return table.rename(columns={"score": "broad"}).assign(sharp=expit(3 * signal - 10))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"capacity": 300}, {"cost_miss": 80, "cost_false_alarm": 10}, {"min_recall": 0.8}]
)
def test_better_challenger_is_selected_and_equal_one_is_not(options):
    def is_switch_recommended(seed, challenger_separation):
        return (
            get_recommendation(
                make_two_model_predictions(seed, 5000, 1.5, challenger_separation), score=["old", "new"], **options
            ).action
            == "switch-model"
        )

    assert compute_success_rate(15, lambda seed: is_switch_recommended(seed, 2.3)) >= 0.93
    assert compute_success_rate(50, lambda seed: is_switch_recommended(seed, 1.5)) <= 0.08


@pytest.mark.slow
@pytest.mark.parametrize("order", [["broad", "sharp"], ["sharp", "broad"]])
def test_crossing_curves_are_compared_at_the_operating_point(order):
    for seed in range(3):
        report = reportgen.build(
            make_crossing_curves(seed), score=order, capacity=300, cost_miss=200, cost_false_alarm=10
        )
        assert report.recommendation.model == "sharp"
    assert "sorts the whole list better" in get_section_text(report, "comparison")


def test_after_switch_report_describes_challenger_and_requirements_follow_champion():
    table = make_two_model_predictions(0, 8000, 1.2, 2.4)
    report = reportgen.build(table, score=["old", "new"], capacity=900, require="recall>=0.5")
    true_positive_count = ((table.new >= report.recommendation.threshold) & (table.actual == 1)).sum()
    assert f"are caught: {true_positive_count} of" in repr(report.document.lead)
    assert not report.targets_met
    assert [model_result["name"] for model_result in report.to_dict()["models"]] == ["old", "new"]
    assert re.search(r"missed.*met", get_section_text(report, "comparison"))


@pytest.mark.slow
def test_cheaper_model_that_fails_a_requirement_is_not_selected():
    options = {"score": ["broad", "sharp"], "cost_miss": 50, "cost_false_alarm": 10}
    assert get_recommendation(make_crossing_curves(0), **options).model == "sharp"
    assert get_recommendation(make_crossing_curves(0), **options, require="roc_auc>=0.87").model == "broad"


@pytest.mark.parametrize("order", [["model", "constant"], ["constant", "model"]])
def test_constant_model_is_never_selected(order):
    generator = np.random.default_rng(0)
    y_true = generator.choice(list("abc"), 5000, p=[0.9, 0.06, 0.04])
    y_pred = np.where(generator.random(5000) < 0.85, y_true, generator.choice(list("abc"), 5000, p=[0.2, 0.4, 0.4]))
    assert (
        get_recommendation(pd.DataFrame({"actual": y_true, "model": y_pred, "constant": "a"}), predicted=order).model
        == "model"
    )


@pytest.mark.parametrize(
    ("true_positive_count", "false_positive_count", "action"),
    [(170, 100, "switch-model"), (170, 400, "depends"), (122, 101, "keep")],
)
def test_label_only_models_are_compared_on_both_error_types(true_positive_count, false_positive_count, action):
    index = np.arange(2000)
    champion_labels, challenger_labels = (
        (index < tp) | (index >= 2000 - fp) for tp, fp in ((120, 100), (true_positive_count, false_positive_count))
    )
    assert (
        get_recommendation(truth=index < 200, predicted={"old": champion_labels, "new": challenger_labels}).action
        == action
    )


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["min_recall", "min_precision"])
def test_a_goal_holds_on_new_cases(goal):
    def meets_goal(seed):
        threshold = get_recommendation(
            make_binary_predictions(3000, seed, prevalence=0.1, separation=2), **{goal: 0.8}
        ).threshold
        recall, false_positive_rate = compute_true_rates(threshold, 0.1, 2)
        return (recall if goal == "min_recall" else recall / (recall + 9 * false_positive_rate)) >= 0.8

    assert compute_success_rate(100, meets_goal) >= 0.9


@pytest.mark.slow
def test_threshold_with_action_cost_is_near_optimal():
    def compute_profit(threshold):
        recall, false_positive_rate = compute_true_rates(threshold, 0.15, 1.3)
        return 0.15 * recall * (0.3 * 600 - 30) - 0.85 * false_positive_rate * 30

    def is_near_optimal(seed):
        table = make_binary_predictions(10_000, seed, prevalence=0.15, separation=1.3)
        return compute_profit(
            get_recommendation(table, cost_miss=600, cost_action=30, success_rate=0.3).threshold
        ) > 0.95 * compute_profit(1 / 6)

    assert compute_success_rate(20, is_near_optimal) >= 0.95


def test_capacity_is_an_upper_bound_not_a_quota():
    table, costs = pd.read_csv(FRAUD), {"cost_miss": 200, "cost_false_alarm": 10}
    alert_counts = [
        (table.score >= get_recommendation(table, capacity=capacity, **costs).threshold).sum()
        for capacity in (100, 2000)
    ]
    assert alert_counts[0] <= 100 < alert_counts[1] < 500


@pytest.mark.slow
def test_optimal_threshold_is_kept():
    # With equal costs, 0.5 is the optimal threshold for calibrated scores, so any gain is sampling error.
    assert (
        compute_success_rate(
            40,
            lambda seed: (
                get_recommendation(make_binary_predictions(1500, seed), cost_miss=1, cost_false_alarm=1).action
                == "keep"
            ),
        )
        >= 0.92
    )


@pytest.mark.slow
def test_chance_level_model_is_not_tuned():
    def is_rejected(seed):
        table = make_binary_predictions(3000, seed, prevalence=0.2).assign(
            score=np.random.default_rng([seed, 1]).random(3000)
        )
        return get_recommendation(table, cost_miss=40, cost_false_alarm=10).action in ("do-not-use", "test-more")

    assert compute_success_rate(30, is_rejected) >= 0.96


@pytest.mark.slow
def test_automation_keeps_its_accuracy_on_new_cases():
    holdout = make_multiclass_predictions(100_000, seed=999)
    confidence, is_correct = (
        holdout.filter(like="prob_").max(axis=1),
        holdout.filter(like="prob_").idxmax(axis=1).str[-1] == holdout.truth,
    )

    def meets_goal(seed):
        is_accepted = (
            confidence >= get_recommendation(make_multiclass_predictions(1500, seed=seed), min_accuracy=0.92).threshold
        )
        return is_correct[is_accepted].mean() >= 0.92 and is_accepted.mean() > 0.55

    assert compute_success_rate(100, meets_goal) >= 0.9


@pytest.mark.slow
def test_abstention_interval_keeps_its_accuracy_on_new_cases():
    holdout = make_binary_predictions(200_000, 999)

    def meets_goal(seed):
        report = reportgen.build(make_binary_predictions(2000, seed), min_accuracy=0.9)
        upper, lower = report.analysis.basis.proposal.abstention.thresholds
        automated = holdout[(holdout.score >= upper) | (holdout.score < lower)]
        return ((automated.score >= upper) == automated.actual).mean() >= 0.9 and len(automated) > 80_000

    assert compute_success_rate(40, meets_goal) >= 0.9


def test_without_a_goal_the_curve_sets_the_coverage():
    coverage_point = reportgen.build(SAMPLES / "digits.csv").analysis.basis.proposal.coverage_point
    assert coverage_point.coverage > 0.75
    assert coverage_point.accuracy.value > 0.99


@pytest.mark.slow
def test_data_fault_takes_precedence_over_tuning():
    costs = {"cost_miss": 20, "cost_false_alarm": 1}
    assert get_recommendation(make_binary_predictions(), **costs).action == "move-cutoff"
    assert (
        get_recommendation(make_binary_predictions().assign(score=lambda table: 1 - table.score), **costs).action
        == "check-data"
    )
    leaky = make_binary_predictions().assign(new=lambda table: (table.actual + table.score / 9) / 2)
    assert (get_recommendation(leaky, score=["score", "new"], **costs).action, "too-good-to-be-true") == (
        "check-data",
        *get_finding_codes(leaky, score="new")[:1],
    )


def test_group_disparity_qualifies_a_lower_threshold():
    assert "“phone”" in get_recommendation(FRAUD, by="channel", min_recall=0.9).text
    assert "“phone”" not in get_recommendation(FRAUD, by="channel", capacity=50).text


def test_conflicting_goals_give_the_action_depends():
    recommendation = get_recommendation(FRAUD, min_recall=0.9, min_precision=0.9)
    assert (recommendation.action, recommendation.threshold) == ("depends", 0.5)


@pytest.mark.parametrize(("true_positive_count", "severity"), [(999, "note"), (300, "warning")])
def test_accuracy_finding_is_a_warning_only_at_low_recall(true_positive_count, severity):
    findings = build_json_result(
        make_predictions_from_counts(true_positive_count, 20, 1000 - true_positive_count, 50_000)
    )["findings"]
    assert [finding["severity"] for finding in findings if finding["code"] == "accuracy-misleads"] == [severity]


@pytest.mark.slow
def test_terminal_and_every_format_include_the_recommendation():
    command_result = run_command(f"build {FRAUD} --min-recall 0.9 -o r.html -o r.md -o r.eml -o r.json")
    title = get_recommendation(FRAUD, min_recall=0.9).title
    assert title in command_result.output
    for name in ("html", "md", "eml", "json"):
        with open(f"r.{name}", encoding="utf-8") as file:  # noqa: PTH123
            assert title.split(":")[0] in file.read()


OPTION_STRATEGY = st.fixed_dictionaries(
    {},
    optional={
        "capacity": st.sampled_from([5, 60, 400]),
        "min_recall": st.sampled_from([0.3, 0.9]),
        "min_precision": st.sampled_from([0.4, 0.9]),
        "threshold": st.sampled_from([0.02, 0.3, 0.99]),
        "require": st.sampled_from(["specificity>=0.8", "recall>0.5", "f1>=0.4"]),
        "min_accuracy": st.just(0.93),
        "beta": st.just(3),
    },
)
COST_STRATEGY = st.sampled_from(
    [{}, {"cost_miss": 20, "cost_false_alarm": 1}, {"cost_miss": 9, "cost_action": 2, "success_rate": 0.5}]
)
IMPERATIVE_PATTERN = re.compile(
    r"(^|\. )(Raise|Switch|Keep|Move|Choose|Set|Lower|Accept|Use|Do not (use|rely)|Test (it|on)) "
)


@pytest.mark.slow
@settings(max_examples=3 * settings.default.max_examples)
@given(
    st.integers(0, 999),
    st.sampled_from([60, 900]),
    st.sampled_from([1, 2, 9]),
    st.booleans(),
    OPTION_STRATEGY,
    COST_STRATEGY,
)
def test_recommendation_satisfies_constraints_never_regresses_and_is_unique(
    seed, row_count, decimal_places, has_challenger, options, costs
):
    table = make_two_model_predictions(seed, row_count, 0.5 + seed % 5 / 2, 0.5 + seed % 7 / 2).round(decimal_places)
    report = reportgen.build(table, score=["old", "new"][: 1 + has_challenger], checked="all", **options, **costs)
    recommendation, is_positive = report.recommendation, table.actual == 1

    notes = [block for block in iter_blocks(report.document.lead) if isinstance(block, Note) and block.tone == "choice"]
    assert [(note.title, note.text) for note in notes] == [(recommendation.title, recommendation.text)]
    other_texts = [
        text
        for text in get_report_prose(report)
        if text not in (recommendation.title, recommendation.text) and not text.startswith("Then ")
    ]
    assert not [text for text in other_texts if IMPERATIVE_PATTERN.search(text)]
    assert recommendation.action == "depends" or not any(text.startswith("Then ") for text in get_report_prose(report))
    if recommendation.threshold is None:
        assert recommendation.action not in ("keep", "move-cutoff", "switch-model")
        return

    def compute_metrics(is_predicted_positive):
        tp, fp = (is_predicted_positive & is_positive).sum(), (is_predicted_positive & ~is_positive).sum()
        lost_positive_count = is_positive.sum() - costs.get("success_rate", 1) * tp
        cost = (
            costs.get("cost_miss", 0) * lost_positive_count
            + costs.get("cost_false_alarm", 0) * fp
            + costs.get("cost_action", 0) * (tp + fp)
        )
        return {
            "alerts": tp + fp,
            "recall": tp / max(is_positive.sum(), 1),
            "precision": tp / max(tp + fp, 1),
            "cost": cost,
        }

    current, recommended = (
        compute_metrics(table.old >= options.get("threshold", 0.5)),
        compute_metrics(table[recommendation.model] >= recommendation.threshold),
    )
    assert recommended["alerts"] <= options.get("capacity", row_count)
    if recommendation.action not in ("move-cutoff", "switch-model", "keep"):
        return
    for name in ("recall", "precision"):
        assert recommended[name] >= options.get(f"min_{name}", 0) or re.search(
            "(annot( also)?|No cut-off can) (catch|keep|meet)", recommendation.text
        )
    is_current_feasible = current["alerts"] <= options.get("capacity", row_count) and not {
        "min_recall",
        "min_precision",
        "require",
    } & set(options)
    if is_current_feasible and costs:
        assert recommended["cost"] <= current["cost"] + 1e-9
    elif is_current_feasible and "capacity" in options:
        assert recommended["recall"] >= current["recall"]
