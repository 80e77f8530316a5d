"""A requirement passes only on evidence about the current model, and a healthy model passes."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    get_first_screen_text,
    get_report_prose,
    get_section_text,
    make_predictions_from_counts,
    simulate_scores,
)

import reportgen
from reportgen.evaluation.result import UncheckedCause
from reportgen.recommendation.status import get_attention_reasons


def simulate_year(seed, row_count, separation=3.0):
    """Return a year of dated predictions, and each row's day offset."""
    generator = np.random.default_rng(seed)
    y_true, scores = simulate_scores(generator, row_count, 0.3, separation)
    days = generator.integers(0, 365, row_count)
    dates = np.datetime64("2025-01-01") + days.astype("timedelta64[D]")
    return pd.DataFrame({"actual": y_true.astype(int), "score": scores, "date": dates}), days


def shuffle_scores(table, mask):
    table.loc[mask, "score"] = np.random.default_rng(0).permutation(table.score[mask])


def check_rule(table, rule, **options):
    return reportgen.build(table, require=rule, **options).analysis.requirements[0]


@pytest.mark.parametrize("first_bad_day", [273, 304, 334])
@pytest.mark.slow
def test_a_requirement_is_checked_on_the_periods_since_a_degradation(first_bad_day):
    table, days = simulate_year(first_bad_day, 12_000)
    assert check_rule(table, "recall>=0.7", date="date").met
    shuffle_scores(table, days >= first_bad_day)
    is_caught = table.score[table.actual == 1] >= 0.5
    assert is_caught.mean() > 0.7
    requirement = check_rule(table, "recall>=0.7", date="date")
    assert requirement.met is False
    assert requirement.value == pytest.approx(is_caught[days[table.actual == 1] >= first_bad_day].mean())


@pytest.mark.parametrize(("prevalence", "is_met"), [(0.01, False), (0.1, False), (0.45, True), (0.7, True)])
def test_precision_is_checked_at_the_given_prevalence(prevalence, is_met):
    table = make_predictions_from_counts(900, 100, 100, 900)
    requirement = check_rule(table, "precision>=0.8", prevalence=prevalence)
    assert requirement.value == pytest.approx(0.9 * prevalence / (0.9 * prevalence + 0.1 * (1 - prevalence)))
    assert requirement.met is is_met


@pytest.mark.parametrize(
    ("true_positive_count", "false_negative_count", "expected"),
    [(1, 0, None), (3, 1, None), (8, 3, None), (18, 1, True), (30, 15, True), (1, 2, False)],
)
def test_a_pass_needs_enough_cases(true_positive_count, false_negative_count, expected):
    table = make_predictions_from_counts(true_positive_count, 5, false_negative_count, 200)
    requirement = check_rule(table, "recall>=0.6")
    assert requirement.met is expected
    assert (requirement.unchecked_cause is UncheckedCause.TOO_FEW_CASES) == (expected is None)


@pytest.mark.parametrize("positive_count", [100, 500, 5000])
def test_perfect_recall_passes_only_if_all_cases_were_verified(positive_count):
    table = make_predictions_from_counts(positive_count, positive_count, 0, 10 * positive_count)
    assert check_rule(table, "recall>=0.9").met is None
    assert check_rule(table, "precision>=0.3").met is True
    assert check_rule(table, "recall>=0.9", checked="all").met is True


@pytest.mark.parametrize("scale", [1.0, 0.5, 0.05])
def test_steady_is_unchecked_if_scores_collapse_within_the_outcome_delay(scale):
    table, days = simulate_year(1, 20_000)
    table.loc[days >= 334, "score"] *= scale
    assert check_rule(table, "steady", date="date", outcome_delay=45).met is (True if scale == 1 else None)


@pytest.mark.slow
def test_no_sentence_praises_a_model_that_is_rejected_on_its_current_periods():
    table, days = simulate_year(2, 12_000)
    options = {"date": "date", "cost_miss": 50, "cost_action": 20}
    healthy = reportgen.build(table, **options)
    assert "it saves about" in get_section_text(healthy, "money")
    assert get_section_text(healthy, "baselines").startswith("Yes")
    shuffle_scores(table, days >= 273)
    report = reportgen.build(table, **options)
    assert report.recommendation.action == "do-not-use"
    assert not [text for text in get_report_prose(report) if "saves about" in text]
    assert not get_section_text(report, "baselines").startswith("Yes")


def test_the_first_screen_assumes_no_cost():
    report = reportgen.build(simulate_year(3, 5000, separation=1.5)[0].drop(columns="date"))
    assert report.recommendation.action == "depends"
    assert "as bad as" not in get_first_screen_text(report)


@pytest.mark.slow
def test_healthy_years_pass():
    results = []
    for seed in range(120):
        table, _ = simulate_year(seed, (600, 2000, 6000, 30_000)[seed % 4], separation=(2.5, 3, 3.5)[seed % 3])
        analysis = reportgen.build(table, date="date", require=["steady", "recall>=0.65"]).analysis
        results.append(all(item.met for item in analysis.requirements) and not get_attention_reasons(analysis))
    assert np.mean(results) >= 0.95
