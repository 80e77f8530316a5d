"""Which groups are reported as gaps, and when the base rate is said to explain one."""

import numpy as np
import pandas as pd
import pytest

import reportgen
from reportgen.evaluation.result import MetricSet
from reportgen.evaluation.subgroups import analyze_subgroups
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import Proportion, compute_risk_ratio
from tests.helpers import get_section_text, make_predictions_from_counts

METRIC_SET = MetricSet(("recall", "precision", "false_positive_rate"), ("base_rate",))


def list_recall_gaps(generator, recalls, positive_count):
    groups = {}
    for index, recall in enumerate(recalls):
        tp, fp = generator.binomial(positive_count, recall), generator.binomial(4 * positive_count, 0.05)
        groups[str(index)] = BinaryConfusionMatrix(tp=tp, fp=fp, fn=positive_count - tp, tn=4 * positive_count - fp)
    analysis = analyze_subgroups({"region": groups}, METRIC_SET, lambda *_: [], {})
    return sorted(disparity.group for disparity in analysis.disparities if disparity.metric == "recall")


@pytest.mark.parametrize("positive_count", [300, 3000])
@pytest.mark.parametrize(
    ("recalls", "expected"),
    [
        ((0.5, 0.85, 0.85), ["0"]),
        ((0.3, 0.85, 0.85, 0.85, 0.85), ["0"]),
        ((0.5, 0.5, 0.85, 0.85), ["0", "1"]),
        ((0.85, 0.85, 0.85), []),
    ],
)
def test_only_the_outlying_groups_are_gaps(recalls, expected, positive_count):
    generator = np.random.default_rng(0)
    assert sum(list_recall_gaps(generator, recalls, positive_count) == expected for _ in range(100)) >= 94


@pytest.mark.parametrize(
    ("rare_counts", "is_equivalent"),
    [((800, 2000, 200, 38_000), True), ((8, 20, 2, 380), False), ((0, 50, 0, 950), False)],
)
def test_base_rate_explains_a_gap_only_with_equivalent_error_rates(rare_counts, is_equivalent):
    common = make_predictions_from_counts(800, 100, 200, 1900, segment="common")
    report = reportgen.build(
        pd.concat([common, make_predictions_from_counts(*rare_counts, segment="rare")]), by="segment"
    )
    codes = {finding["code"] for finding in report.to_dict()["findings"]}
    assert codes & {"groups-differ", "group-gap"} == ({"groups-differ"} if is_equivalent else set())
    assert ("cannot settle" in get_section_text(report, "groups")) != is_equivalent


def test_ratio_interval_implies_no_rate_above_one():
    assert compute_risk_ratio(Proportion(0.9, 10), Proportion(0.9, 20)).high == pytest.approx(1 / 0.9)
    # Katz: exp(1.96 * sqrt(2 * (1 / 50.5 - 1 / 100.5))).
    assert compute_risk_ratio(Proportion(0.5, 100), Proportion(0.5, 100)).high == pytest.approx(1.3167, abs=1e-3)
