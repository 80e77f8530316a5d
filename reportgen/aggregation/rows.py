"""Row-level queries: the group-by that all aggregation uses, its score bins, and the samples that leave an engine.

In memory, rows are not grouped: each is its own aggregated row. An engine groups them, with scores in bins, and returns
only the sums.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import AMOUNT, COUNT, ROW_INDEX, WEIGHT
from reportgen.ingestion.tables.frames import (
    Frame,
    collect_frame,
    compute_aggregates,
    compute_approximate_quantiles,
    count_true,
    hash_integer,
)
from reportgen.ingestion.task_plan import ScoreScale
from reportgen.stats.calibration import EPSILON
from reportgen.stats.numeric import FloatArray
from reportgen.stats.score_histogram import RowWeights, ScoreHistogram

BINS_PER_UNIT = 2048
_QUANTILE_SEGMENT_COUNT = 24
_MAX_FINE_LOG_ODDS = 40
_SAMPLING_HASH_RANGE = 1_000_000


@dataclass(frozen=True)
class BinnedScore:
    """A score `column` and the expression by which an engine groups it, which in-memory aggregation does not need."""

    column: str
    bin_expression: nw.Expr | None


def bin_at_edges(column: str, edges: Sequence[float]) -> BinnedScore:
    """Return bins that are the number of `edges` at or below the score in `column`."""
    return BinnedScore(column, nw.sum_horizontal(*((nw.col(column) >= edge).cast(nw.Int32) for edge in edges)))


def build_fine_bins(
    predictions: Predictions, column: str, scale: ScoreScale, exact_threshold: float | None = None
) -> BinnedScore:
    """Return bins for the scores in `column`, in which `exact_threshold` splits the bin that contains it.

    There are `BINS_PER_UNIT` bins per unit of log-odds or, if `scale` is not a probability, per quantile segment.
    """
    if isinstance(predictions.frame, nw.DataFrame):
        return BinnedScore(column, None)
    score = nw.col(column)
    if scale.is_probability:
        probability = score.abs()
        log_odds = probability.clip(1e-300, 1).log() - (1 - probability).clip(EPSILON, 1).log()
        # For negligible probabilities only the order is relevant, so their bins are wider.
        tail_position = (log_odds + _MAX_FINE_LOG_ODDS).clip(-1000, 0) / 64
        position = log_odds.clip(-_MAX_FINE_LOG_ODDS, _MAX_FINE_LOG_ODDS) + tail_position
        # Probabilities of exactly 0 and 1 have separate bins, so that their errors can be counted.
        position = position + probability.floor() - (probability <= 0).cast(nw.Int8)
        position = position * (-1 if scale.is_flipped else 1)
    else:
        segments = pairwise(compute_approximate_quantiles(predictions.frame, score, _QUANTILE_SEGMENT_COUNT))
        segment_positions = (((score - lower) / (upper - lower)).clip(0, 1) for lower, upper in segments)
        position = nw.sum_horizontal(score * 0, *segment_positions)
    bin_expression = (position * BINS_PER_UNIT).floor().cast(nw.Int64) * 2
    if exact_threshold is not None:
        bin_expression = bin_expression + (score >= exact_threshold).cast(nw.Int64)
    return BinnedScore(column, bin_expression)


@dataclass(frozen=True)
class AggregatedRows:
    """The result of a group-by, as one array for each key and each sum.

    The sums are those of `build_sum_expressions`. With a score, "score" is its minimum in each group, and an engine
    adds "max_score" and "bin".
    """

    columns: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def get_floats(self, name: str) -> FloatArray | None:
        """Return the column `name` as floats, or None if it is absent."""
        return self[name].astype(np.float64, copy=False) if name in self.columns else None

    @property
    def max_scores(self) -> Any:
        """The maximum score in each aggregated row."""
        return self.columns.get("max_score", self["score"])

    @property
    def row_weights(self) -> RowWeights:
        """The weight and amount columns."""
        return RowWeights(
            *map(self.get_floats, ("weight_sum", "squared_weight_sum", "amount_sum", "squared_amount_sum"))
        )

    def sum_weights_by_code(self, codes: Any, code_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the sums of the weights, and of the squared weights, for each of `code_count` values of `codes`."""
        weights = np.bincount(codes, self.get_floats("weight_sum"), code_count).astype(np.float64)
        if "squared_weight_sum" not in self.columns:
            return weights, weights
        return weights, np.bincount(codes, self["squared_weight_sum"], code_count).astype(np.float64)

    def select_rows(self, selector: Any) -> AggregatedRows:
        """Return the rows at `selector`, which is a boolean mask or an array of indices."""
        return AggregatedRows({name: values[selector] for name, values in self.columns.items()})

    def build_histogram(self, is_positive: Any) -> ScoreHistogram:
        """Return the score histogram of these rows, whose true labels are `is_positive`."""
        if "bin" not in self.columns:
            return ScoreHistogram.from_rows(self["score"], is_positive, self.row_weights)
        # Every row in an engine's bin takes that bin's minimum score, so that it becomes one histogram bin.
        bins, bin_indices = np.unique(self["bin"], return_inverse=True)
        min_scores = np.full(len(bins), np.inf)
        np.minimum.at(min_scores, bin_indices, self["score"])
        return ScoreHistogram.from_rows(min_scores[bin_indices], is_positive, self.row_weights, self["max_score"])


def build_sum_expressions(frame: Frame) -> dict[str, nw.Expr]:
    """Return a row's contribution to each sum that the count, weight and amount columns of `frame` require."""
    column_names = set(frame.columns)
    factors = [nw.col(name) for name in (COUNT, WEIGHT) if name in column_names]
    sums: dict[str, nw.Expr] = {}
    if factors:
        sums["weight_sum"] = factors[0] * factors[1] if len(factors) == 2 else factors[0]
    if WEIGHT in column_names:
        sums["squared_weight_sum"] = sums["weight_sum"] * nw.col(WEIGHT)
        if COUNT in column_names:
            sums["case_count"] = nw.col(COUNT)
    if AMOUNT in column_names:
        sums["amount_sum"] = nw.col(AMOUNT) * sums.get("weight_sum", 1)
        sums["squared_amount_sum"] = sums["amount_sum"] * nw.col(AMOUNT)
    return sums


def build_weight_expression(frame: Frame) -> nw.Expr:
    """Return the total weight of a row of `frame`: its count times its weight, each 1 by default."""
    return build_sum_expressions(frame).get("weight_sum", nw.lit(1.0))


def aggregate_rows(
    predictions: Predictions, keys: dict[str, nw.Expr], score: BinnedScore | None = None
) -> AggregatedRows:
    """Return the rows of `predictions` grouped by the expressions `keys` and by the bins of `score`."""
    frame, sums = predictions.frame, build_sum_expressions(predictions.frame)
    columns = keys | sums | ({"score": nw.col(score.column)} if score else {})
    if isinstance(frame, nw.DataFrame):
        return _convert_to_arrays(frame.select(**columns))
    aggregates = {"weight_sum": nw.len()}
    if "squared_weight_sum" in sums:
        aggregates["case_count"] = nw.len()
    aggregates |= {name: nw.col(name).sum() for name in sums}
    key_names = list(keys)
    if score and score.bin_expression is not None:
        key_names.append("bin")
        columns["bin"] = score.bin_expression
        aggregates |= {"score": nw.col("score").min(), "max_score": nw.col("score").max()}
    grouped = frame.select(**columns).group_by(*key_names).agg(**aggregates)
    return _convert_to_arrays(collect_frame(grouped).sort(key_names))


def _convert_to_arrays(frame: nw.DataFrame[Any]) -> AggregatedRows:
    return AggregatedRows({name: frame[name].to_numpy() for name in frame.columns})


def sample_rows(predictions: Predictions, strata: Sequence[nw.Expr], max_rows: int) -> nw.DataFrame[Any]:
    """Return a deterministic sample of `predictions`, with up to about `max_rows` rows from each of `strata`."""
    frame = predictions.frame
    size_expressions = {f"stratum{index}": count_true(stratum) for index, stratum in enumerate(strata)}
    stratum_sizes = compute_aggregates(frame, **size_expressions).values()
    if max(stratum_sizes) > max_rows:
        frame = frame.with_columns(row_hash=hash_integer(nw.col(ROW_INDEX).cast(nw.Int64)) % _SAMPLING_HASH_RANGE)
        is_sampled = [
            stratum & (nw.col("row_hash") < _SAMPLING_HASH_RANGE * max_rows // max(size, 1))
            for stratum, size in zip(strata, stratum_sizes, strict=True)
        ]
        frame = frame.filter(nw.any_horizontal(*is_sampled, ignore_nulls=True))
    return collect_frame(frame).sort(ROW_INDEX)


def select_top_rows(
    predictions: Predictions, condition: nw.Expr, rank: nw.Expr | None, columns: Sequence[str], max_rows: int
) -> list[dict[str, Any]]:
    """Return `columns` of the first `max_rows` rows that satisfy `condition`, ordered by `rank` and then row index."""
    rank = nw.col(ROW_INDEX) if rank is None else rank
    frame = predictions.frame.select(ROW_INDEX, *columns, is_match=condition, rank=rank)
    top_rows = frame.filter(nw.col("is_match")).sort("rank", ROW_INDEX).head(max_rows)
    return list(collect_frame(top_rows).rows(named=True))
