"""Subgroup analysis: which differences between groups are significant, and whether a confounder explains them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from reportgen.evaluation.result import GroupDisparity, MetricSet, SubgroupAnalysis
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_g_test_z,
    compute_two_sided_p_value,
    is_practically_significant,
)
from reportgen.stats.intervals import Z_TWO_SIDED_95, Proportion, compute_wilson_interval
from reportgen.stats.metrics import METRICS

# Confusion or accuracy counts, by group.
type GroupOutcomes = Mapping[str, Any]
# Given two columns: for each group of the second, the outcomes by group of the first.
type Stratifier = Callable[[str, str], Sequence[GroupOutcomes]]

_MAX_DISPARITIES_STRATIFIED = 12
# Two rates are equivalent if the confidence interval of their difference is within this margin of 0.
_EQUIVALENCE_MARGIN = 0.1


def analyze_subgroups(
    columns: Mapping[str, GroupOutcomes], metric_set: MetricSet, stratify: Stratifier, references: Mapping[str, str]
) -> SubgroupAnalysis:
    """Test each group of `columns` against the other groups, or against its column's group in `references`."""
    candidates = [
        candidate
        for column, groups in columns.items()
        for metric in metric_set.compared
        for candidate in _list_candidates(column, groups, metric, references.get(column))
    ]
    disparities: list[GroupDisparity] = []
    explained_by_base_rate, consistent_with_base_rate = [], []
    for disparity in _drop_induced_disparities(_select_significant(candidates), columns, len(candidates)):
        cause = None
        if metric_set.has_base_rate:
            cause = _find_base_rate_cause(disparity, columns[disparity.column], len(candidates))
        if cause is None:
            disparities.append(disparity)
        elif _has_equivalent_error_rates(disparity, columns[disparity.column]):
            explained_by_base_rate.append((disparity, cause))
        else:
            consistent_with_base_rate.append((disparity, cause))
    confounders = {}
    for disparity in disparities[:_MAX_DISPARITIES_STRATIFIED]:
        other_columns = (other.column for other in disparities if other.metric == disparity.metric)
        for column in dict.fromkeys(other_columns):
            if column != disparity.column and _vanishes_within_strata(disparity, stratify(disparity.column, column)):
                confounders[disparity] = column
                break
    unexplained = tuple(disparity for disparity in disparities if disparity not in confounders)
    return SubgroupAnalysis(
        unexplained, tuple(explained_by_base_rate), tuple(confounders.items()), tuple(consistent_with_base_rate)
    )


def measure_disparity(column: str, group: str, metric: str, outcomes: Any, reference: Any) -> GroupDisparity | None:
    """Return the G-test of `metric` in `outcomes` against `reference`, or None if it is undefined in either."""
    rate, reference_rate = outcomes.compute_proportion(metric), reference.compute_proportion(metric)
    if not (rate and reference_rate):
        return None
    if outcomes.jackknife_groups is not None:
        # A small group shows too little of its own clustering, so it gets at least the pooled design effect.
        pooled_effect = (outcomes + reference).compute_design_effect(metric)
        rate = _shrink_sample_size(rate, pooled_effect / outcomes.compute_design_effect(metric))
        reference_rate = _shrink_sample_size(reference_rate, pooled_effect / reference.compute_design_effect(metric))
    z_score = compute_g_test_z(rate, reference_rate)
    return GroupDisparity(
        column=column,
        group=group,
        metric=metric,
        value=rate.value,
        reference_value=reference_rate.value,
        p_value=compute_two_sided_p_value(z_score),
        is_worse=metric != "base_rate" and (rate.value < reference_rate.value) == METRICS[metric].higher_is_better,
        z_score=z_score,
        fraction=outcomes.compute_fraction(metric),
    )


def _shrink_sample_size(rate: Proportion, design_effect: float) -> Proportion:
    return Proportion(rate.value, rate.effective_sample_size / max(design_effect, 1))


def _list_candidates(column: str, groups: GroupOutcomes, metric: str, reference: str | None) -> list[GroupDisparity]:
    if reference is not None:
        tests = [
            measure_disparity(column, group, metric, outcomes, groups[reference])
            for group, outcomes in groups.items()
            if group != reference
        ]
        return [replace(disparity, reference_group=reference) for disparity in tests if disparity]
    candidates = _compare_one_vs_rest(column, groups, metric)
    # Two groups make one comparison, which is reported from the worse one's side.
    return [max(candidates, key=lambda disparity: disparity.is_worse)] if len(candidates) == 2 else candidates


def _compare_one_vs_rest(column: str, groups: GroupOutcomes, metric: str) -> list[GroupDisparity]:
    prefix_sums = list(accumulate(groups.values()))
    suffix_sums = list(accumulate(reversed(list(groups.values()))))[::-1]
    disparities = []
    for index, (group, outcomes) in enumerate(groups.items()):
        if others := prefix_sums[:index][-1:] + suffix_sums[index + 1 : index + 2]:
            disparities.append(measure_disparity(column, group, metric, outcomes, sum(others[1:], others[0])))
    return list(filter(None, disparities))


def _select_significant(candidates: Iterable[GroupDisparity]) -> list[GroupDisparity]:
    """Return the `candidates` that are material and significant after Holm's correction, worst first."""
    family = list(candidates)
    p_values = apply_holm_correction([disparity.p_value for disparity in family])
    significant = [
        replace(disparity, p_value=p_value)
        for disparity, p_value in zip(family, p_values, strict=True)
        if p_value < SIGNIFICANCE_LEVEL and _is_material(disparity)
    ]
    return sorted(significant, key=lambda disparity: (not disparity.is_worse, -disparity.z_score))


def _drop_induced_disparities(
    disparities: Sequence[GroupDisparity], columns: Mapping[str, GroupOutcomes], test_count: int
) -> list[GroupDisparity]:
    """Return the `disparities` that still hold when the groups of earlier ones are removed from the other groups.

    One outlying group shifts "all other groups" for every group in its column, which makes those seem to differ too.
    """
    retained: list[GroupDisparity] = []
    for disparity in disparities:
        column, metric = disparity.column, disparity.metric
        outliers = {other.group for other in retained if (other.column, other.metric) == (column, metric)}
        if outliers and disparity.reference_group is None:
            sides = _split_groups(
                disparity, {key: item for key, item in columns[column].items() if key not in outliers}
            )
            residual = sides and measure_disparity(column, disparity.group, metric, *sides)
            if not (residual and _confirms_disparity(residual, disparity, test_count)):
                continue
        retained.append(disparity)
    return retained


def _confirms_disparity(residual: GroupDisparity, disparity: GroupDisparity, test_count: int) -> bool:
    """Return whether `residual` is material, significant among `test_count` tests, and in the same direction."""
    is_significant = residual.p_value * test_count < SIGNIFICANCE_LEVEL
    return is_significant and residual.is_worse == disparity.is_worse and _is_material(residual)


def _has_equivalent_error_rates(disparity: GroupDisparity, groups: GroupOutcomes) -> bool:
    """Return whether the two sides of `disparity` are shown to be equivalent in recall and false positive rate."""
    sides = _split_groups(disparity, groups)
    assert sides
    for metric in ("recall", "false_positive_rate"):
        test = measure_disparity(disparity.column, disparity.group, metric, *sides)
        if test is None or (test.p_value < SIGNIFICANCE_LEVEL and _is_material(test)):
            return False
        lower, higher = sorted(counts.compute_proportion(metric) for counts in sides)
        # Newcombe's interval for a difference. Its bound further from 0 is the one that must be within the margin.
        margin = math.hypot(
            (compute_wilson_interval(*higher).high or 0) - higher.value,
            lower.value - (compute_wilson_interval(*lower).low or 0),
        )
        if higher.value - lower.value + margin > _EQUIVALENCE_MARGIN:
            return False
    return True


def _is_material(disparity: GroupDisparity) -> bool:
    return is_practically_significant(disparity.metric, disparity.value, disparity.reference_value)


def _split_groups(disparity: GroupDisparity, groups: GroupOutcomes) -> tuple[Any, Any] | None:
    """Return the outcomes in `groups` of the group of `disparity`, and of what it was compared with."""
    others = [
        outcomes
        for group, outcomes in groups.items()
        if group != disparity.group and disparity.reference_group in (None, group)
    ]
    return (groups[disparity.group], sum(others[1:], others[0])) if others and disparity.group in groups else None


def _find_base_rate_cause(disparity: GroupDisparity, groups: GroupOutcomes, test_count: int) -> GroupDisparity | None:
    """Return the difference in base rates, if it accounts for a `disparity` in precision."""
    sides: tuple[BinaryConfusionMatrix, BinaryConfusionMatrix] | None = _split_groups(disparity, groups)
    if disparity.metric != "precision" or sides is None:
        return None
    cause = measure_disparity(disparity.column, disparity.group, "base_rate", *sides)
    assert cause
    has_same_direction = (cause.value < cause.reference_value) == (disparity.value < disparity.reference_value)
    if not has_same_direction or cause.p_value > SIGNIFICANCE_LEVEL:
        return None
    if not all(counts.positives and counts.negatives for counts in sides):
        return cause
    base_rate = (sides[0] + sides[1]).compute_metric("base_rate") or 0.0
    standardized = (counts.rescale_to_prevalence(base_rate) for counts in sides)
    residual = measure_disparity(disparity.column, disparity.group, "precision", *standardized)
    assert residual
    return None if _confirms_disparity(residual, disparity, test_count) else cause


def _vanishes_within_strata(disparity: GroupDisparity, strata: Sequence[GroupOutcomes]) -> bool:
    """Return whether the Mantel-Haenszel risk difference over `strata` is small and clearly below the crude one."""
    weight_sum = weighted_difference = variance = 0.0
    for outcomes, reference in filter(None, (_split_groups(disparity, groups) for groups in strata)):
        first, second = outcomes.compute_proportion(disparity.metric), reference.compute_proportion(disparity.metric)
        if first and second:
            first_size, second_size = first.effective_sample_size, second.effective_sample_size
            pooled = (first.value * first_size + second.value * second_size + 0.5) / (first_size + second_size + 1)
            weight = first_size * second_size / (first_size + second_size)
            weight_sum += weight
            weighted_difference += weight * (first.value - second.value)
            variance += weight * pooled * (1 - pooled)
    if not weight_sum:
        return False
    crude_difference = disparity.value - disparity.reference_value
    residual_share = abs(weighted_difference / weight_sum / crude_difference)
    margin = Z_TWO_SIDED_95 * math.sqrt(variance) / weight_sum / abs(crude_difference)
    return residual_share < 0.5 and residual_share + margin < 1 and residual_share < max(margin, 0.2)
