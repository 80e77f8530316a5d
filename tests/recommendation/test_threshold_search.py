"""Threshold search, costs, capacity, prevalence and requirements."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FRAUD,
    build_json_result,
    build_model_result,
    generate_small_tables,
    get_confusion_counts,
    get_error_message,
    get_first_screen_text,
    get_metric_value,
    get_section_text,
    make_binary_predictions,
    make_predictions_from_counts,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import reportgen
from reportgen.document.blocks import Explorer, iter_blocks


def iterate_threshold_counts(table, weight):
    """Yield (tp, fp, fn, false negative amount) of `table` under `weight` at each threshold, highest first."""
    is_positive = table.actual == 1
    for threshold in [np.inf, *sorted(set(table.score), reverse=True)]:
        is_predicted_positive = table.score >= threshold
        is_false_negative = ~is_predicted_positive & is_positive
        cell_weights = (
            weight[is_predicted_positive & is_positive],
            weight[is_predicted_positive & ~is_positive],
            weight[is_false_negative],
            (weight * table.size_of_loss)[is_false_negative],
        )
        yield tuple(weights.sum() for weights in cell_weights)


@pytest.mark.slow
@given(
    generate_small_tables(), st.booleans(), st.sampled_from([0.3, 0.5, 0.9, 1]), st.integers(1, 30), st.integers(0, 9)
)
def test_each_optimum_matches_brute_force(table, is_weighted, goal, capacity, cost_miss):
    options = {"min_recall": goal, "min_precision": goal, "capacity": capacity, "beta": 2, "cost_miss": cost_miss}
    options |= {"cost_false_alarm": 7, "amount": "size_of_loss", "weight": "w" if is_weighted else None}
    goal_points = build_model_result(table, **options)["cutoffs"]
    all_counts = list(iterate_threshold_counts(table, table.w if is_weighted else pd.Series(np.ones(len(table)))))
    meeting_precision = [
        counts for counts in all_counts if counts[0] and counts[0] / (counts[0] + counts[1]) >= goal - 1e-12
    ]
    within_capacity = [counts for counts in all_counts[1:] if counts[0] + counts[1] <= capacity + 1e-11]
    expected = {
        "best_f": max(
            all_counts, key=lambda counts: round(5 * counts[0] / (5 * counts[0] + 4 * counts[2] + counts[1]), 11)
        ),
        "lowest_cost": min(all_counts, key=lambda counts: round(cost_miss * counts[2] + counts[3] + 7 * counts[1], 9)),
        "min_recall": next(counts for counts in all_counts if counts[0] / (counts[0] + counts[2]) >= goal - 1e-12),
        "min_precision": max(meeting_precision, key=lambda counts: counts[0], default=None),
        "capacity": within_capacity[-1] if within_capacity else None,
    }
    for name, counts in expected.items():
        assert (goal_points[name] and get_confusion_counts(goal_points[name])[:3]) == (
            counts and pytest.approx(counts[:3])
        ), name
    _, false_positive_count, false_negative_count, amount = expected["lowest_cost"]
    assert goal_points["lowest_cost"]["cost"] == pytest.approx(
        cost_miss * false_negative_count + amount + 7 * false_positive_count
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["probabilities", "downward", "logits", "single"])
def test_every_reported_threshold_reproduces_its_counts(kind):
    table, options = make_binary_predictions(3000), {"lower_is_positive": kind == "downward"}
    scores_by_kind = {
        "downward": 900 - 600 * table.score,
        "logits": np.log(table.score) * 1e-4,
        "single": table.score.astype("float32"),
    }
    table["score"] = scores_by_kind.get(kind, table.score)
    report = reportgen.build(table, min_recall=0.9, min_precision=0.8, capacity="5%", **options)
    result, scores = report.to_dict()["models"][0], report.analysis.evaluation.champion.detail.scores
    points = [
        (point["threshold"], get_confusion_counts(point))
        for point in [*filter(None, result["cutoffs"].values()), result]
    ]
    points += [(point.threshold, point.counts.to_confusion_counts()) for point in scores.sample_points]
    for threshold, expected_counts in points:
        assert get_confusion_counts(build_model_result(table, threshold=repr(threshold), **options)) == expected_counts


def test_goals_and_costs_never_move_the_current_threshold():
    table = make_binary_predictions()
    result = build_model_result(table, min_recall=0.99, cost_miss=100, cost_false_alarm=1)
    assert result["threshold"] == 0.5
    assert result["counts"]["tp"] == ((table.score >= 0.5) & (table.actual == 1)).sum()


def test_saving_is_relative_to_the_cheaper_baseline():
    # 20 FN at 10 and 30 FP at 2 cost 260. Flagging nothing costs 1,000; flagging everything, 600.
    report = reportgen.build(make_predictions_from_counts(80, 30, 20, 270), cost_miss=10, cost_false_alarm=2)
    cost_saving = report.analysis.basis.proposal.cost_saving
    assert (cost_saving.baseline.flagged_share, cost_saving.baseline.cost.alert_cost) == (1, 600)
    # The model avoids 270 FP at 2, and adds 20 FN at 10. MOVER combines the two Poisson intervals.
    (avoided_low, avoided_high), (false_negative_low, false_negative_high) = (
        (chi2.ppf(0.025, 2 * count) / 2, chi2.ppf(0.975, 2 * count + 2) / 2) for count in (270, 20)
    )
    low = 340 - np.hypot(2 * (270 - avoided_low), 10 * (false_negative_high - 20))
    high = 340 + np.hypot(2 * (avoided_high - 270), 10 * (20 - false_negative_low))
    assert (cost_saving.saving.value, cost_saving.saving.low, cost_saving.saving.high) == pytest.approx(
        (340, low, high), rel=1e-3
    )
    # The break-even FN to FP cost ratios: against flagging nothing 30 / 80; against flagging everything 270 / 20.
    assert "as long as a miss costs from 0.75 to 27" in get_section_text(report, "money")


def test_cost_includes_action_cost_and_success_rate():
    # 110 alerts at 3, 30 FP at 2, and 20 FN plus half of the 80 TP at 100.
    table = make_predictions_from_counts(80, 30, 20, 270)
    assert (
        build_model_result(table, cost_miss=100, cost_false_alarm=2, cost_action=3, success_rate=0.5)["cost"]
        == 330 + 60 + 6000
    )


def test_baseline_also_satisfies_the_capacity():
    report = reportgen.build(make_predictions_from_counts(80, 20, 20, 280), cost_miss=100, cost_action=1, capacity=100)
    # 100 random alerts give 25 TP and cost 7,600. The model's 100 give 80 TP and cost 2,100.
    assert "It saves about 5,500 on these 400 cases" in report.recommendation.text


@pytest.mark.parametrize(
    ("volume_options", "saving"),
    [
        ({"volume": "4,000/month"}, "3,400 a month"),
        ({"volume": "400 per week"}, "1,500 a month"),
        ({"date": "day"}, "170 a month"),
    ],
)
def test_saving_is_reported_per_month(volume_options, saving):
    # The saving is 340 on 400 cases, which the dates spread over 61 days.
    table = make_predictions_from_counts(
        80, 30, 20, 270, day=np.datetime64("2026-01-01") + np.asarray(np.arange(400) * 23 % 61, "timedelta64[D]")
    )
    assert saving in reportgen.build(table, cost_miss=10, cost_false_alarm=2, **volume_options).recommendation.text


def test_weekly_capacity_requires_a_volume():
    table = make_binary_predictions(2800).assign(
        day=np.datetime64("2026-01-01") + np.asarray(np.arange(2800) % 28, "timedelta64[D]")
    )
    for volume_options in ({"date": "day"}, {"volume": "100/day"}):
        assert (
            sum(
                get_confusion_counts(
                    build_model_result(table, capacity="50/week", **volume_options)["cutoffs"]["capacity"]
                )[:2]
            )
            == 200
        )
    assert "--volume" in get_error_message(table, capacity="50/week")
    assert "50000/month" in get_error_message(table, volume="500")


@pytest.mark.slow
def test_all_models_are_costed_on_one_population():
    table = make_binary_predictions(4000, prevalence=0.5).assign(other=lambda table: table.score**2)
    options = {"score": ["score", "other"], "prevalence": 0.01, "cost_miss": 100, "cost_false_alarm": 1}
    report = reportgen.build(table, **options)
    operating_points = report.analysis.basis.model_selection.operating_points
    assert {round(point.projected_counts.positives) for point in operating_points.values()} == {100}
    assert "In real life" in get_first_screen_text(reportgen.build(table, score="score", prevalence=0.01))


def test_unprofitable_model_is_not_recommended():
    recommendation = reportgen.build(
        make_predictions_from_counts(10, 100, 10, 880), cost_miss=5, cost_false_alarm=1, currency="€"
    ).recommendation
    assert (recommendation.action, recommendation.model) == ("do-not-use", None)
    assert all(cost in recommendation.text for cost in ("€150", "€100"))


def test_mostly_false_positives_without_costs_qualify_the_recommendation():
    report = reportgen.build(make_predictions_from_counts(50, 150, 50, 750), event="fraud")
    assert "worth using only if one missed fraud costs more than about 3 false alarms" in report.recommendation.text
    assert not get_section_text(report, "baselines").startswith("Yes")


def test_prevalence_changes_projected_precision_volume_and_cost_only():
    report = reportgen.build(
        make_predictions_from_counts(90, 20, 10, 80), prevalence=0.1, cost_miss=50, cost_false_alarm=1
    )
    result, point = report.to_dict()["models"][0], report.analysis.evaluation.champion.detail.operating_point
    # In 200 cases at 10%: 18 TP, 2 FN and 36 FP.
    assert result["at_prevalence"]["precision"]["value"] == pytest.approx(18 / 54)
    assert result["at_prevalence"]["flagged_share"]["value"] == pytest.approx(54 / 200)
    assert point.projected_cost.total == pytest.approx((2 * 50 + 36) * 1000 / 200)
    assert (get_metric_value(result, "precision"), result["cost"]) == (pytest.approx(90 / 110), 520)


def test_recommendations_use_the_prevalence():
    table = make_binary_predictions(4000, prevalence=0.5)
    tp, fp, fn, tn = get_confusion_counts(
        build_model_result(table, prevalence=0.05, min_precision=0.5)["cutoffs"]["min_precision"]
    )
    true_positive_share, false_positive_share = 0.05 * tp / (tp + fn), 0.95 * fp / (fp + tn)
    assert 0.5 <= true_positive_share / (true_positive_share + false_positive_share) < 0.52


def test_cumulative_gain_list_sizes_scale_with_prevalence():
    table = make_binary_predictions(100_000, prevalence=0.005, separation=3)
    gains = reportgen.build(table).analysis.evaluation.champion.detail.scores.cumulative_gains
    assert [gain.list_size for gain in gains] == [100, 200, 500, 1000, 2000]
    assert gains[2].true_positive_count == table.nlargest(500, "score").actual.sum()


def test_unreachable_goal_reports_the_closest_point():
    result = build_json_result("label,score\n0,0.9\n1,0.8\n0,0.7\n1,0.6\n0,0.1\n", min_precision=0.9)
    text = next(finding["text"] for finding in result["findings"] if finding["code"] == "goal-out-of-reach")
    assert "The closest is 50%, which catches 2 of 2" in text


def test_calibration_is_reported_in_counts():
    table = pd.DataFrame({"actual": [1] * 55 + [0] * 45 + [1] * 10 + [0] * 90, "score": [0.8] * 100 + [0.1] * 100})
    text = get_section_text(reportgen.build(table, event="fraud"), "calibration")
    assert text.startswith("No.")
    assert "Of the 100 cases given a chance of about 80%, 55% were frauds." in text


@pytest.mark.parametrize(
    ("rule", "met", "too_close"),
    [
        ("recall>=0.8", True, True),
        ("recall>80%", False, True),
        ("Recall >= .5", True, False),
        ("precision<0.5", False, False),
    ],
)
def test_requirement_reports_met_and_too_close(rule, met, too_close):
    requirement = build_json_result(make_predictions_from_counts(80, 10, 20, 200), require=rule)["requirements"][0]
    assert (requirement["rule"], requirement["met"], requirement["too_close"]) == (rule, met, too_close)


@pytest.mark.parametrize("rule", ["roc_auc>=0.5", "macro_f1>=0.5"])
def test_requirement_on_inapplicable_metric_is_unchecked(rule):
    report = reportgen.build(make_predictions_from_counts(80, 10, 20, 200), require=rule)
    assert report.to_dict()["requirements"][0]["met"] is None
    assert not report.targets_met
    assert "could not be checked" in get_first_screen_text(report)


@pytest.mark.parametrize("rule", ["recall>=0.9", "recall>0.9", "sensitivity > 90%"])
def test_unmet_requirement_becomes_a_goal(rule):
    table = make_binary_predictions()
    result = build_json_result(table, require=rule)
    assert result["recommendation"]["action"] == "move-cutoff"
    assert result["models"][0]["cutoffs"]["min_recall"] is not None
    assert 0.9 < (table.score[table.actual == 1] >= result["recommendation"]["threshold"]).mean() < 0.94


def test_clinical_terms():
    report = reportgen.build(
        make_predictions_from_counts(90, 20, 10, 80), terms="clinical", require=["NPV>=0.8", "LR+>5", "LR- < 0.2"]
    )
    result = report.to_dict()
    ratios = [get_metric_value(result["models"][0], f"{side}_likelihood_ratio") for side in ("positive", "negative")]
    assert ratios == pytest.approx([0.9 / 0.2, 0.1 / 0.8])
    assert [requirement["met"] for requirement in result["requirements"]] == [True, False, True]
    assert all(word in repr(report.document.lead) for word in ("Sensitivity", "Specificity", "PPV", "NPV", "LR+"))


def test_sections_are_selected_and_ordered():
    report = reportgen.build(make_binary_predictions(), sections=["curves", "Outcomes,mixups"])
    assert [section.anchor for section in report.document.sections] == ["curves", "outcomes"]
    assert "baselines" in get_error_message(make_binary_predictions(), sections="base")


def test_explorers_count_alerts_and_share_one_scale():
    report = reportgen.build(FRAUD)
    section = next(section for section in report.document.sections if section.anchor == "cutoffs")
    by_cost, by_alerts = (block for block in iter_blocks(section.blocks) if isinstance(block, Explorer))
    assert [stop.label for stop in by_cost.stops] == ["2", "5", "10", "20", "50"]
    bar_scales = []
    for stop in by_alerts.stops:
        true_positive_count, _, false_positive_count = (int(bar.text.replace(",", "")) for bar in stop.bars)
        assert stop.label == f"{true_positive_count + false_positive_count:,}"
        bar_scales.append(stop.bars[0].share / true_positive_count)
    assert max(bar_scales) == pytest.approx(min(bar_scales))


def test_baseline_does_not_satisfy_a_requirement():
    # Any alert costs more than the false negative that it could prevent.
    costs = {"cost_miss": 1, "cost_false_alarm": 1, "cost_action": 2}
    assert reportgen.build(make_binary_predictions(), **costs).recommendation.action == "do-not-use"
    assert (
        reportgen.build(make_binary_predictions(), **costs, require="f1>=0.66").recommendation.action == "move-cutoff"
    )


@pytest.mark.parametrize(
    ("true_positive_count", "false_negative_count", "action"), [(20, 4, "test-more"), (40, 8, "keep")]
)
def test_good_result_on_few_positives_requires_a_larger_test(true_positive_count, false_negative_count, action):
    assert (
        reportgen.build(
            make_predictions_from_counts(true_positive_count, 3, false_negative_count, 400)
        ).recommendation.action
        == action
    )
