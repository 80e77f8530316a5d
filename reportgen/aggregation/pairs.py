"""Sums over two models' predictions for the same rows, for the McNemar and DeLong tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import narwhals as nw
import numpy as np
import pyarrow as pa

from reportgen.aggregation.grouping import sum_by_jackknife_group
from reportgen.aggregation.rows import BinnedScore, aggregate_rows, build_sum_expressions, build_weight_expression
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import JACKKNIFE_GROUP_COUNT, TRUTH
from reportgen.ingestion.tables.frames import Frame, compute_aggregates
from reportgen.stats.confusion_matrix import compute_case_weight
from reportgen.stats.intervals import (
    NEGATIVE,
    POSITIVE,
    VarianceEstimate,
    compute_jackknife_deltas,
    divide_columns,
    estimate_jackknife_variance,
    estimate_variance_from_deltas,
)
from reportgen.stats.ranking import compute_placement_values
from reportgen.stats.score_histogram import ScoreHistogram

type ModelPair = tuple[int, int]
# The bins and the histogram of each model that has scores, by model index.
type ScoredModels = Mapping[int, tuple[BinnedScore, ScoreHistogram]]


@dataclass(frozen=True)
class PairSums:
    """The paired statistics of the models `first_index` and `second_index`."""

    first_index: int
    second_index: int
    # The weighted counts of the discordant cases, and the weight of one independent discordant case.
    only_first_correct: float
    only_second_correct: float
    case_weight: float
    # The variance of the difference in ROC AUC, if both models have scores.
    delong_variance: float | None = None
    # With clusters: the variances of the differences in accuracy and in ROC AUC.
    accuracy_jackknife_variance: VarianceEstimate | None = None
    auc_jackknife_variance: VarianceEstimate | None = None


def aggregate_model_pairs(
    predictions: Predictions, is_correct_by_model: Sequence[nw.Expr], scored_models: ScoredModels
) -> tuple[PairSums, ...]:
    """Return the sums for each pair of the models in `is_correct_by_model`, with AUC variances for `scored_models`."""
    model_count = len(is_correct_by_model)
    if model_count < 2:
        return ()
    # Bit i of a row's pattern is set if model i is correct.
    bits = (is_correct.cast(nw.Int32) * (1 << index) for index, is_correct in enumerate(is_correct_by_model))
    rows = aggregate_rows(predictions, {"pattern": nw.sum_horizontal(*bits)})
    patterns = np.arange(1 << model_count)
    weights, squared_weights = rows.sum_weights_by_code(rows["pattern"], len(patterns))
    delong_variances, auc_jackknife_variances = _estimate_auc_difference_variances(predictions, scored_models)
    group_sums = None
    if predictions.has_clusters:
        indicators = [is_correct.cast(nw.Float64) for is_correct in is_correct_by_model]
        group_sums = sum_by_jackknife_group(predictions, indicators)

    pair_sums = []
    for first, second in combinations(range(model_count), 2):
        is_first_correct, is_second_correct = (patterns & (1 << first)) > 0, (patterns & (1 << second)) > 0
        is_discordant = is_first_correct != is_second_correct
        accuracy_variance = None
        if group_sums is not None:
            difference_sums = np.column_stack([group_sums[:, first] - group_sums[:, second], group_sums[:, -1]])
            accuracy_variance = estimate_jackknife_variance(divide_columns, difference_sums)
        pair_sums.append(
            PairSums(
                first_index=first,
                second_index=second,
                only_first_correct=float(weights[is_discordant & is_first_correct].sum()),
                only_second_correct=float(weights[is_discordant & is_second_correct].sum()),
                case_weight=compute_case_weight(
                    float(weights[is_discordant].sum()), float(squared_weights[is_discordant].sum())
                ),
                delong_variance=delong_variances.get((first, second)),
                accuracy_jackknife_variance=accuracy_variance,
                auc_jackknife_variance=auc_jackknife_variances.get((first, second)),
            )
        )
    return tuple(pair_sums)


def _estimate_auc_difference_variances(
    predictions: Predictions, scored_models: ScoredModels
) -> tuple[dict[ModelPair, float], dict[ModelPair, VarianceEstimate | None]]:
    """Return the DeLong and the jackknife variance of the difference in ROC AUC, for each pair of `scored_models`.

    DeLong's variance is that of the mean difference in placement values, summed over the two true classes.
    """
    if len(scored_models) < 2:
        return {}, {}
    totals = next(histogram.total_counts for _, histogram in scored_models.values())
    if not (totals.positives and totals.negatives):
        return {}, {}
    frame = predictions.frame
    for model_index, (score, histogram) in scored_models.items():
        frame = _add_placement_column(predictions, frame, score, histogram, f"placement{model_index}")
    weight = build_weight_expression(frame)
    squared_weight = build_sum_expressions(frame).get("squared_weight_sum", weight)
    pairs = list(combinations(scored_models, 2))
    differences = [nw.col(f"placement{first}") - nw.col(f"placement{second}") for first, second in pairs]
    moment_expressions: dict[str, nw.Expr] = {}
    for index, difference in enumerate(differences):
        moment_expressions[f"sum{index}"] = (difference * weight).sum()
        moment_expressions[f"first{index}"] = (difference * squared_weight).sum()
        moment_expressions[f"second{index}"] = (difference * difference * squared_weight).sum()

    variances, deltas = dict.fromkeys(pairs, 0.0), np.zeros((JACKKNIFE_GROUP_COUNT, len(pairs)))
    for true_class, total, case_weight in (
        (POSITIVE, totals.positives, totals.weight_per_positive),
        (NEGATIVE, totals.negatives, totals.weight_per_negative),
    ):
        class_frame = frame.filter(nw.col(TRUTH) == true_class)
        moments = compute_aggregates(class_frame, **moment_expressions)
        has_multiple_cases = total / case_weight > 1 + 1e-9
        for index, pair in enumerate(pairs):
            mean = moments[f"sum{index}"] / total
            first_moment, second_moment = moments[f"first{index}"], moments[f"second{index}"]
            sum_of_squares = second_moment - 2 * mean * first_moment + mean**2 * total * case_weight
            variances[pair] += sum_of_squares / (total * (total - case_weight)) if has_multiple_cases else np.nan
        if predictions.has_clusters:
            group_sums = sum_by_jackknife_group(replace(predictions, frame=class_frame), differences)
            deltas += compute_jackknife_deltas(lambda sums: sums[:, :-1] / sums[:, -1:], group_sums)
    return variances, dict(zip(pairs, map(estimate_variance_from_deltas, deltas.T), strict=True))


def _add_placement_column(
    predictions: Predictions, frame: Frame, score: BinnedScore, histogram: ScoreHistogram, column_name: str
) -> Frame:
    """Return `frame` with a column `column_name` that contains each row's placement value in `histogram`."""
    compacted = histogram.compacted
    placements_by_class = np.array(compute_placement_values(compacted)[::-1])
    if isinstance(frame, nw.DataFrame):
        scores = frame[score.column].to_numpy()
        # Binary searches in sorted order make better use of the CPU cache.
        order, bin_indices = np.argsort(scores), np.empty(len(scores), np.int64)
        bin_indices[order] = np.searchsorted(-compacted.scores, -scores[order])
        placements = placements_by_class[frame[TRUTH].to_numpy(), bin_indices]
        return frame.with_columns(nw.new_series(column_name, placements, backend="pyarrow"))
    assert score.bin_expression is not None
    rows = aggregate_rows(predictions, {TRUTH: nw.col(TRUTH)}, score)
    placements = placements_by_class[rows[TRUTH], np.searchsorted(-compacted.scores, -rows["score"])]
    join_key = f"{column_name}_key"
    lookup = predictions.engine.create_frame(
        pa.table({join_key: rows["bin"] * 2 + rows[TRUTH], column_name: placements})
    )
    keyed_frame = frame.with_columns((score.bin_expression * 2 + nw.col(TRUTH)).alias(join_key))
    return predictions.engine.join_frames(keyed_frame, lookup, join_key, "left")
