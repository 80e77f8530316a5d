"""The breakdowns of a report (subgroups, folds and periods), and their aggregates that need no true label."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise, permutations

import narwhals as nw
import numpy as np

from reportgen.aggregation.binary import DecisionRule
from reportgen.aggregation.grouping import GroupKey, aggregate_by_keys
from reportgen.aggregation.rows import bin_at_edges
from reportgen.aggregation.suppression import MIN_GROUP_SIZE as MIN_GROUP_SIZE
from reportgen.aggregation.suppression import CellSizes, find_exposing_groups, measure_cells, merge_adjacent_cells
from reportgen.errors import OptionError, quote_text
from reportgen.ingestion.calendar import Calendar
from reportgen.ingestion.plan import Grouping
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import DAY, TRUTH, get_fold_column, get_group_column, get_score_column
from reportgen.ingestion.tables.frames import compute_approximate_quantiles
from reportgen.stats.curves import QUANTILE_LEVELS, PredictionDistribution
from reportgen.stats.intervals import POSITIVE
from reportgen.stats.numeric import FloatArray, IntArray

MAX_NAMED_GROUPS = 50
OTHER_GROUP_LABEL = "(other)"
_DISTRIBUTION_BIN_COUNT = 40
_MAX_QUANTILE_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Breakdown:
    """A named group-by `key`, with one of `labels` for each of its codes."""

    name: str
    key: GroupKey
    labels: tuple[str, ...]
    # The number of rare groups that were merged into the last code.
    merged_group_count: int = 0
    # Whether the groups are cross-validation folds instead of subgroups of cases.
    is_fold_breakdown: bool = False
    # The label of the --reference group.
    reference: str | None = None


@dataclass
class _GroupSelection:
    """The groups of `grouping` that are listed by name. All others are merged into one, which comes last."""

    grouping: Grouping
    codes: nw.Expr
    sizes: CellSizes
    # By descending size.
    named_codes: list[int]
    # Groups that are large enough to name, but are merged so that no small remainder can be computed.
    complementary_codes: list[int] = field(default_factory=list)

    def build_key(self) -> GroupKey:
        """Return the key whose codes are the named groups in display order, and then the merged group."""
        named_codes = sorted(self.named_codes) if self.grouping.is_ordered else self.named_codes
        code_map = np.where(self.sizes.case_counts > 0, len(named_codes), -1)
        code_map[named_codes] = np.arange(len(named_codes))
        return GroupKey(self.codes, max(int(code_map.max()) + 1, 1), code_map)

    def list_merged_codes(self) -> IntArray:
        """Return the codes of the non-empty groups that are not named."""
        return np.setdiff1d(np.flatnonzero(self.sizes.case_counts), self.named_codes)

    def merge_first(self, candidates: Sequence[int]) -> None:
        """Merge the first of the named groups `candidates`; the reference group only if there is no other."""
        code = min(candidates, key=lambda code: self.grouping.labels[code] == self.grouping.reference)
        self.named_codes.remove(code)
        self.complementary_codes.append(code)


def build_group_breakdowns(predictions: Predictions) -> list[Breakdown]:
    """Return a breakdown for each grouping of `predictions`, with its rare groups merged into one.

    No group is below the minimum size, and neither is a group minus those of another breakdown that lie within it.
    """
    selections = [_select_groups(predictions, index) for index in range(len(predictions.groupings))]
    _suppress_nested_remainders(predictions, selections)
    return [_build_group_breakdown(predictions, selection) for selection in selections]


def _select_groups(predictions: Predictions, grouping_index: int) -> _GroupSelection:
    grouping, codes = predictions.groupings[grouping_index], nw.col(get_group_column(grouping_index))
    sizes = measure_cells(predictions, [GroupKey(codes, len(grouping.labels))])
    codes_by_size = np.argsort(-sizes.case_counts, kind="stable")
    named_codes = codes_by_size[sizes.is_large[codes_by_size]][:MAX_NAMED_GROUPS].tolist()
    if grouping.reference not in (None, *(grouping.labels[code] for code in named_codes)):
        raise OptionError(
            f"--reference: the group {quote_text(grouping.reference)} has too few cases to be the reference. "
            f"Choose one of the {MAX_NAMED_GROUPS} largest groups, with at least {MIN_GROUP_SIZE} cases"
            f"{f' in {sizes.min_cluster_count} clusters' if predictions.has_clusters else ''}."
        )
    selection = _GroupSelection(grouping, codes, sizes, named_codes)
    if named_codes and sizes.is_too_small(selection.list_merged_codes()):
        # The remainder changes the rates of the largest group least.
        selection.merge_first(named_codes)
    return selection


def _suppress_nested_remainders(predictions: Predictions, selections: Sequence[_GroupSelection]) -> None:
    """Merge groups in `selections` until subtracting one breakdown from another, as a+b from a, exposes no cell."""
    tables = []
    for pair in combinations(selections, 2):
        keys = [selection.build_key() for selection in pair]
        # Each cell is identified by one original code from each grouping, which stays valid as groups are merged.
        representatives = [[int(np.argmax(key.code_map == code)) for code in range(key.size)] for key in keys]
        cell_codes = [codes.ravel() for codes in np.meshgrid(*representatives, indexing="ij")]
        tables.append((measure_cells(predictions, keys), list(zip(pair, cell_codes, strict=True))))

    def merge_exposing_group() -> bool:
        for sizes, sides in tables:
            for (outer, outer_codes), (inner, inner_codes) in permutations(sides):
                inner_groups = inner.build_key().map_codes(inner_codes)
                exposing = find_exposing_groups(sizes, outer.build_key().map_codes(outer_codes), inner_groups)
                if exposing:
                    # If only the merged group exposes the remainder, it takes in another group.
                    codes = set(inner_codes[np.isin(inner_groups, exposing)].tolist()) & set(inner.named_codes)
                    inner.merge_first([code for code in reversed(inner.named_codes) if code in codes or not codes])
                    return True
        return False

    while merge_exposing_group():
        pass


def _build_group_breakdown(predictions: Predictions, selection: _GroupSelection) -> Breakdown:
    grouping, key = selection.grouping, selection.build_key()
    named_codes = sorted(selection.named_codes) if grouping.is_ordered else selection.named_codes
    labels, merged_count = [grouping.labels[code] for code in named_codes], len(selection.list_merged_codes())
    if key.size > len(labels):
        label = OTHER_GROUP_LABEL
        if len(selection.complementary_codes) == 1:
            # That group is most of the merged one, whose results would be hard to interpret without its name.
            label = grouping.labels[selection.complementary_codes[0]] + f" + {label}" * (merged_count > 1)
        labels.append(f"({label})" if label in labels else label)
    return Breakdown(
        name=grouping.name,
        key=key,
        labels=tuple(labels),
        merged_group_count=merged_count,
        is_fold_breakdown=predictions.fold_plan is not None and predictions.fold_plan.name == grouping.name,
        reference=grouping.reference if grouping.reference in (None, *labels) else labels[-1],
    )


def build_fold_keys(predictions: Predictions) -> list[GroupKey]:
    """Return the keys whose combinations are the cross-validation folds of `predictions`; empty without folds."""
    encodings = predictions.fold_plan.encodings if predictions.fold_plan else ()
    return [GroupKey(nw.col(get_fold_column(index)), len(encoding.codes)) for index, encoding in enumerate(encodings)]


@dataclass(frozen=True)
class PeriodMerges:
    """How the periods of a calendar are merged to reach the minimum size."""

    # For each merged range of periods: the label of its first period, which names it, and that of its last.
    last_labels: dict[str, str] = field(default_factory=dict)
    # Whether the undated rows count in the first period, as they would otherwise be the total minus the periods.
    includes_undated: bool = False

    def merge_calendar(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with a calendar that has one period for each merged range."""
        calendar, all_rows = predictions.calendar, predictions.including_missing_predictions
        if calendar is None or not self.last_labels:
            return predictions
        indices = [
            index
            for index, label in enumerate(calendar.labels)
            if not any(first < label <= last for first, last in self.last_labels.items())
        ]
        calendar = replace(
            calendar,
            labels=tuple(calendar.labels[index] for index in indices),
            period_starts=tuple(calendar.period_starts[index] for index in (*indices, -1)),
        )
        return replace(
            predictions, calendar=calendar, including_missing_predictions=all_rows and self.merge_calendar(all_rows)
        )


def plan_period_merges(predictions: Predictions) -> PeriodMerges:
    """Return the merges after which no period of `predictions`, nor its undated rows, is below the minimum size.

    An input that is itself below the minimum is left as it is, since its totals already describe fewer cases.
    """
    if (calendar := predictions.calendar) is None:
        return PeriodMerges()
    # The undated rows are the last cell.
    period_count = len(calendar.labels)
    key = _build_period_key(calendar, period_count + 1, undated_code=period_count)
    sizes = measure_cells(predictions, [key])
    if sizes.is_too_small(range(period_count + 1)):
        return PeriodMerges()
    boundaries = merge_adjacent_cells(sizes, range(period_count + 1))
    if predictions.predicted_frame is not None:
        boundaries = merge_adjacent_cells(measure_cells(include_unlabeled_rows(predictions), [key]), boundaries)
    labels = calendar.labels
    return PeriodMerges(
        last_labels={labels[start]: labels[stop - 1] for start, stop in pairwise(boundaries) if stop - start > 1},
        includes_undated=sizes.is_too_small([period_count]) or sizes.is_too_small(range(period_count)),
    )


def build_period_breakdown(predictions: Predictions, includes_undated: bool = False) -> Breakdown | None:
    """Return the breakdown of `predictions` by calendar period, or None if it has no dates.

    With `includes_undated`, the first period also has the rows with no date.
    """
    if (calendar := predictions.calendar) is None:
        return None
    key = _build_period_key(calendar, len(calendar.labels), undated_code=0 if includes_undated else -1)
    return Breakdown(calendar.column_name, key, calendar.labels)


def _build_period_key(calendar: Calendar, size: int, undated_code: int) -> GroupKey:
    code_map = np.array([undated_code, *map(calendar.get_period_index, calendar.days)])
    return GroupKey(nw.col(DAY).cast(nw.Int32) + 1, size, code_map)


def sum_by_day(predictions: Predictions) -> tuple[FloatArray, FloatArray]:
    """Return the total weight and the case count of `predictions` on each calendar day, and last for undated rows."""
    code_count = len(predictions.calendar.days if predictions.calendar else ()) + 1
    # Adding 1 gives the undated rows the code 0, which the roll then moves to the end.
    day_key = GroupKey(nw.col(DAY).cast(nw.Int32) + 1, code_count)
    grouped = aggregate_by_keys(predictions, [day_key], nw.col(DAY) >= 0)
    weights = grouped.weights.reshape(code_count, -1).sum(axis=1)
    return np.roll(weights, -1), np.roll(grouped.case_counts_by_group, -1)


def include_unlabeled_rows(predictions: Predictions) -> Predictions:
    """Return `predictions` without clusters, and including the rows with no usable label, whose truth is -1."""
    frame = predictions.frame if predictions.predicted_frame is None else predictions.predicted_frame
    return replace(predictions, frame=frame, provenance=replace(predictions.provenance, cluster=None))


def count_labeled_and_unlabeled(predictions: Predictions, key: GroupKey) -> FloatArray:
    """Return a row of (labeled, unlabeled) case counts for each code of `key`; all 0 if no case is unlabeled.

    The rows that --outcome-delay excludes are in neither count.
    """
    if predictions.unlabeled_frame is None:
        return np.zeros((key.size, 2))
    all_predictions = include_unlabeled_rows(predictions)
    unlabeled_predictions = replace(all_predictions, frame=predictions.unlabeled_frame)
    labeled_counts = aggregate_by_keys(all_predictions, [key], nw.col(TRUTH) >= 0).case_counts[:, 0, POSITIVE, 0]
    unlabeled_counts = aggregate_by_keys(unlabeled_predictions, [key], nw.col(TRUTH) < 0).case_counts_by_group
    return np.column_stack([labeled_counts, unlabeled_counts])


def compute_prediction_distributions(
    predictions: Predictions, keys: Sequence[GroupKey], model_index: int, rule: DecisionRule | None
) -> list[PredictionDistribution | None]:
    """Return the prediction distribution of model `model_index` for each combination of `keys`; None if it is empty.

    For a multiclass model, `rule` is None and the score is the confidence.
    """
    frame, column = predictions.frame, get_score_column(model_index)
    # No truth code is below -1, so without a rule no row is predicted positive.
    is_predicted_positive = rule.is_predicted_positive if rule else nw.col(TRUTH) < -1
    edges: list[float] = []
    if column in frame.columns:
        if isinstance(frame, nw.DataFrame):
            frame = frame.gather_every(len(frame) // _MAX_QUANTILE_SAMPLE_ROWS + 1)
        edges = compute_approximate_quantiles(frame, nw.col(column), _DISTRIBUTION_BIN_COUNT)[::-1]
    score = bin_at_edges(column, edges) if edges else None
    grouped = aggregate_by_keys(predictions, keys, is_predicted_positive, score, edges)

    distributions: list[PredictionDistribution | None] = []
    for weights, case_count in zip(grouped.weights.sum(axis=1), grouped.case_counts_by_group, strict=True):
        if total_weight := weights.sum():
            positive_rate = float(weights[POSITIVE].sum() / total_weight) if rule else None
            quantiles = _interpolate_quantiles(weights.sum(axis=0), edges)
            distributions.append(PredictionDistribution(float(case_count), positive_rate, quantiles))
        else:
            distributions.append(None)
    return distributions


def _interpolate_quantiles(bin_weights: FloatArray, edges: Sequence[float]) -> tuple[float, ...]:
    """Return the scores at `QUANTILE_LEVELS`, assuming a uniform distribution between the descending `edges`."""
    if not edges:
        return ()
    lower_edges, upper_edges = np.array([*edges, edges[-1]])[::-1], np.array([edges[0], *edges])[::-1]
    is_nonempty = bin_weights[::-1] > 0
    upper_levels = np.cumsum(bin_weights[::-1][is_nonempty]) / bin_weights.sum()
    levels = np.column_stack([np.append(0, upper_levels[:-1]), upper_levels]).ravel()
    scores = np.column_stack([lower_edges[is_nonempty], upper_edges[is_nonempty]]).ravel()
    return tuple(np.interp(QUANTILE_LEVELS, levels, scores).tolist())
