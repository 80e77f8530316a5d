"""The downsampled curves and the histogram that are plotted."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import make_score_histogram, simulate_scores
from sklearn.metrics import average_precision_score, roc_auc_score

from reportgen.stats import curves


@pytest.mark.parametrize(("prevalence", "decimal_places"), [(0.5, 15), (0.001, 15), (0.001, 2), (0.3, 1)])
def test_downsampled_curves_preserve_their_area(prevalence, decimal_places):
    y_true, scores = simulate_scores(np.random.default_rng(0), 300_000, prevalence, 2.5)
    scores = scores.round(decimal_places)
    histogram = make_score_histogram(y_true, scores)
    roc_curve, pr_curve = curves.compute_roc_curve(histogram), curves.compute_precision_recall_curve(histogram)
    assert max(len(roc_curve.x), len(pr_curve.x)) < 500
    assert np.trapezoid(roc_curve.y, roc_curve.x) == pytest.approx(roc_auc_score(y_true, scores), abs=0.002)
    steps = zip(pairwise(pr_curve.x), pr_curve.y[1:], strict=True)
    pr_area = sum((right - left) * precision for (left, right), precision in steps)
    assert pr_area == pytest.approx(average_precision_score(y_true, scores), abs=0.002)


def test_histogram_counts_every_case_once():
    histogram = make_score_histogram([1, 1, 0, 0, 0], [1.0, 0.05, 0.05, 0.049, 0.0])
    edges, _ = curves.compute_histogram_edges(histogram, 0, 1, None)
    positives, negatives = curves.count_between_edges(histogram, edges)
    assert positives.tolist() == [0, 1, *[0] * 17, 1]
    assert negatives.tolist() == [2, 1, *[0] * 18]
