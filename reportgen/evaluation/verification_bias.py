"""Detecting verification bias: true labels that exist only for predicted positives, so that misses are unknown."""

import math

from reportgen.aggregation.binary import BinaryAggregator
from reportgen.evaluation.binary_result import ThresholdSource, VerificationBias, VerificationSignal
from reportgen.evaluation.operating_curve import ThresholdedModel, apply_threshold, get_threshold_at
from reportgen.settings import Settings
from reportgen.stats.hypothesis_tests import MIN_EFFECT_SIZE, compute_g_test_z
from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import TOLERANCE, find_shortest_decimal
from reportgen.stats.thresholds import find_censoring_index

# An audit is sized to show this much recall, if it finds no false negative.
AUDIT_TARGET_RECALL = 0.8
_MIN_Z_SCORE = 3
_MIN_UNLABELED_NEGATIVES = 3
_MIN_UNLABELED_POSITIVES = 10
_MAX_RUN_PROBABILITY = 0.001


def detect_verification_bias(
    aggregator: BinaryAggregator, model: ThresholdedModel, settings: Settings, has_label_delay: bool
) -> tuple[ThresholdedModel, VerificationBias] | None:
    """Return `model` at the threshold above which its cases were verified, and the evidence; None if all were.

    With `has_label_delay`, missing labels are recent ones, and are no evidence.
    """
    if settings.checked == "all":
        return None
    if not has_label_delay and _lacks_labels_for_predicted_negatives(aggregator, model, settings):
        model = _raise_threshold_to_labeled_scores(aggregator, model)
        return model, _summarize_bias(aggregator, model, VerificationSignal.MISSING_LABELS)
    censoring_index = _find_model_censoring_index(model)
    if censoring_index is not None:
        model = _raise_threshold_to_censoring(aggregator, model, censoring_index)
    elif settings.checked != "alerts":
        return None
    signal = VerificationSignal.CODED_NEGATIVE if censoring_index else VerificationSignal.DECLARED
    return model, _summarize_bias(aggregator, model, signal)


def _find_model_censoring_index(model: ThresholdedModel) -> int | None:
    """Return the threshold index below which the cases of `model` were coded negative unverified, if any."""
    # The file's own predicted labels say which cases were alerts, so a false negative is a verified non-alert.
    if model.score_histogram is None or (model.source is ThresholdSource.FILE and model.counts.fn):
        return None
    offset = model.scale.probability_offset if model.scale.is_probability else None
    return find_censoring_index(model.score_histogram, offset, model.threshold_index)


def _lacks_labels_for_predicted_negatives(
    aggregator: BinaryAggregator, model: ThresholdedModel, settings: Settings
) -> bool:
    """Return whether predicted negatives lack labels so much more often than positives that recall is inflated."""
    counts = model.counts
    unlabeled_positives, unlabeled_negatives = aggregator.count_unlabeled_predictions(model.rule)
    labeled_positives, labeled_negatives = counts.predicted_positive_count, counts.fn + counts.tn
    if not labeled_positives or unlabeled_negatives < _MIN_UNLABELED_NEGATIVES:
        return False
    if not labeled_negatives:
        return unlabeled_negatives > unlabeled_positives
    # Weights are how a random audit of the predicted negatives is scaled up.
    if settings.weight or not counts.tp:
        return False
    positive_coverage = _compute_label_coverage(labeled_positives, unlabeled_positives)
    negative_coverage = _compute_label_coverage(labeled_negatives, unlabeled_negatives)
    misses = counts.fn + 1
    corrected_misses = misses * positive_coverage.value / negative_coverage.value
    recall_bias = counts.tp / (counts.tp + misses) - counts.tp / (counts.tp + corrected_misses)
    return recall_bias >= MIN_EFFECT_SIZE and compute_g_test_z(positive_coverage, negative_coverage) > _MIN_Z_SCORE


def _compute_label_coverage(labeled_count: float, unlabeled_count: float) -> Proportion:
    return Proportion(labeled_count / (labeled_count + unlabeled_count), labeled_count + unlabeled_count)


def _raise_threshold_to_labeled_scores(aggregator: BinaryAggregator, model: ThresholdedModel) -> ThresholdedModel:
    """Return `model` at the lowest labeled score, if many predicted positives below that score have no label."""
    if model.score_histogram is None or model.threshold_index != len(model.score_histogram):
        return model
    raised = _move_threshold(aggregator, model, len(model.score_histogram))
    before, after = (aggregator.count_unlabeled_predictions(item.rule)[0] for item in (model, raised))
    return raised if before - after >= _MIN_UNLABELED_POSITIVES else model


def _raise_threshold_to_censoring(
    aggregator: BinaryAggregator, model: ThresholdedModel, censoring_index: int
) -> ThresholdedModel:
    """Return `model` at `censoring_index`, if an improbably long run of predicted positives below it is negative."""
    histogram = model.score_histogram
    assert histogram
    if model.threshold_index is None or model.threshold_index <= censoring_index:
        return model
    verified_count = histogram.get_confusion_matrix(censoring_index).predicted_positive_count
    window = histogram.get_range_confusion_matrix(histogram.find_capacity_index(verified_count * 0.8), censoring_index)
    negative_run = histogram.get_range_confusion_matrix(censoring_index, model.threshold_index)
    run_length = negative_run.fp / negative_run.case_weights[1]
    run_probability = (1 - window.tp / window.predicted_positive_count / 2) ** run_length
    return _move_threshold(aggregator, model, censoring_index) if run_probability < _MAX_RUN_PROBABILITY else model


def _move_threshold(aggregator: BinaryAggregator, model: ThresholdedModel, index: int) -> ThresholdedModel:
    histogram, scale = model.score_histogram, model.scale
    assert histogram
    if index < len(histogram):
        threshold = get_threshold_at(histogram, index, scale)
    else:
        # The lowest score, rounded down to about two digits.
        min_score = float(histogram.scores[-1])
        threshold = scale.flip_sign(find_shortest_decimal(min_score - abs(min_score) / 50 - TOLERANCE, min_score))
    return apply_threshold(aggregator, model.rule.model_index, histogram, scale, threshold, ThresholdSource.CENSORING)


def _summarize_bias(
    aggregator: BinaryAggregator, model: ThresholdedModel, signal: VerificationSignal
) -> VerificationBias:
    counts = model.counts
    unlabeled_positives, unlabeled_negatives = aggregator.count_unlabeled_predictions(model.rule)
    negative_count = counts.fn + counts.tn + unlabeled_negatives
    # By the rule of three, no false negative among n cases bounds their rate at 3 / n.
    max_misses = max(counts.tp, 1) * (1 - AUDIT_TARGET_RECALL) / AUDIT_TARGET_RECALL
    audit_size = math.ceil(3 * negative_count / max_misses * 1.05)
    return VerificationBias(
        signal=signal,
        predicted_positive_count=counts.predicted_positive_count + unlabeled_positives,
        predicted_negative_count=negative_count,
        audited_count=counts.fn + counts.tn if signal is VerificationSignal.MISSING_LABELS else 0.0,
        required_audit_size=min(float(f"{audit_size:.2g}"), negative_count),
    )
