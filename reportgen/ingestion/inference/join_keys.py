"""Finds the id columns that join the predictions to the truth file when the two files name them differently."""

import re
from collections.abc import Collection
from itertools import islice, pairwise, product
from typing import NamedTuple

import narwhals as nw

from reportgen.errors import AmbiguousInputError, InputError, quote_shell_argument, quote_text
from reportgen.ingestion.inference.column_roles import drop_reserved_columns, is_output_name
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.parsing.labels import is_integer_text, normalize_label
from reportgen.ingestion.sample import ColumnType, Sample, SampledColumn
from reportgen.ingestion.tables.frames import Frame, compute_aggregates
from reportgen.ingestion.tables.inputs import Inputs
from reportgen.settings import Settings

_MAX_CANDIDATES = 3
_MIN_OVERLAP = 0.5
_ROW_INDEX_NAME_PATTERN = re.compile(r"(unnamed|level|indexlevel)\d+|index|idx|row(id|no|num|number|index)?|[nx]?|\d+")
# Two spellings of one id may differ in a directory, a file extension and leading zeros.
_ID_AFFIX_PATTERN = r"^(.*[/\\])?0*|\.[a-z][a-z0-9]{1,4}$"


class _KeyPair(NamedTuple):
    """A possible id column of the predictions (`left`), and one of the truth file (`right`)."""

    left: SampledColumn
    right: SampledColumn

    @property
    def is_text(self) -> bool:
        """Whether the ids are text, which unlike integers does not match by coincidence."""
        return ColumnType.TEXT in (self.left.inferred_type, self.right.inferred_type)

    @property
    def is_aligned(self) -> bool:
        """Whether the sampled rows of both files have the same ids in the same order."""
        cell_pairs = zip(self.left.cells, self.right.cells, strict=False)
        return all(_strip_id_affixes(left) == _strip_id_affixes(right) for left, right in cell_pairs)


def infer_join_keys(inputs: Inputs, settings: Settings) -> tuple[str, str] | None:
    """Return the names of a predictions column and a truth file column that contain the same ids, or None.

    Raises `InputError` if two columns contradict a join by row order, but do not prove a join by id.
    """
    assert inputs.truth_dataset
    left_sample, right_sample = inputs.prediction_dataset.sample, inputs.truth_dataset.sample
    left_candidates = _find_key_candidates(left_sample, drop_reserved_columns(left_sample, settings, left_sample))
    truth_name = normalize_column_name(settings.truth or "")
    right_names = [name for name in right_sample if normalize_column_name(name) != truth_name]
    conflicts: list[InputError] = []
    is_order_confirmed = False
    for pair in map(_KeyPair._make, product(left_candidates, _find_key_candidates(right_sample, right_names))):
        has_row_index = any(map(is_row_index, pair))
        if has_row_index and (pair.is_text or all(map(_is_counter, pair))):
            continue
        left_ids, right_ids = inputs.load_ids(pair.left.name, pair.right.name)
        overlap = _compute_overlap(inputs, left_ids, right_ids)
        is_conclusive = pair.is_text or (not has_row_index and all(map(_is_named_id, pair)))
        if pair.is_aligned:
            # Later rows may be in another order, so the ids are used if they identify every row.
            if overlap >= _MIN_OVERLAP and _has_unique_ids(left_ids) and _has_unique_ids(right_ids):
                return pair.left.name, pair.right.name
            is_order_confirmed = True
        elif overlap >= _MIN_OVERLAP and is_conclusive:
            return pair.left.name, pair.right.name
        # A new row index partly overlaps the original index of any subset of rows.
        elif overlap >= (1 if has_row_index else _MIN_OVERLAP) or (overlap and pair.is_text):
            conflicts.append(_make_order_error(left_sample, right_sample, pair))
        elif not has_row_index:
            stem_overlap = _compute_overlap(inputs, _strip_frame_affixes(left_ids), _strip_frame_affixes(right_ids))
            if stem_overlap >= _MIN_OVERLAP:
                conflicts.append(_make_spelling_error(left_sample, right_sample, pair))
    if conflicts and not is_order_confirmed:
        raise conflicts[0]
    return None


def is_row_index(column: SampledColumn) -> bool:
    """Return whether `column` numbers the rows of its own file, as the index that pandas writes does."""
    return bool(_ROW_INDEX_NAME_PATTERN.fullmatch(normalize_column_name(column.name))) and _is_counter(column)


def _is_counter(column: SampledColumn) -> bool:
    """Return whether the sampled cells of `column` are consecutive integers from 0 or 1."""
    integers = [int(text) for text in map(normalize_label, column.cells) if is_integer_text(text)]
    is_consecutive = all(current == previous + 1 for previous, current in pairwise(integers))
    return len(integers) == len(column.cells) and integers[:1] in ([0], [1]) and is_consecutive


def _has_id_name(column: SampledColumn) -> bool:
    return column_names.has_id_suffix(column.name) or column_names.infer_entity_type(column.name) is not None


def _is_named_id(column: SampledColumn) -> bool:
    """Return whether `column` is named like an id and cannot be a row counter."""
    return _has_id_name(column) and not _is_counter(column)


def _find_key_candidates(sample: Sample, names: Collection[str]) -> list[SampledColumn]:
    """Return up to `_MAX_CANDIDATES` columns among `names` with mostly distinct text or integers, id names first."""
    columns = sorted((sample[name] for name in names if len(sample) > 1), key=lambda column: not _has_id_name(column))
    candidates = (
        column
        for column in columns
        if not (column_names.is_outcome_name(column.name) or is_output_name(column.name))
        and column.inferred_type in (ColumnType.TEXT, ColumnType.INTEGER)
        and (len(set(column.cells)) == len(column.cells) or len(set(column.cells)) > max(len(column.cells) / 2, 20))
    )
    return list(islice(candidates, _MAX_CANDIDATES))


def _strip_id_affixes(text: str) -> str:
    return re.sub(_ID_AFFIX_PATTERN, "", normalize_label(text).lower())


def _strip_frame_affixes(ids: Frame) -> Frame:
    return ids.select(nw.col("id").str.to_lowercase().str.replace_all(_ID_AFFIX_PATTERN, ""))


def _count_rows(frame: Frame) -> int:
    return int(compute_aggregates(frame, row_count=nw.len())["row_count"])


def _has_unique_ids(ids: Frame) -> bool:
    return _count_rows(ids.drop_nulls().unique()) == _count_rows(ids)


def _compute_overlap(inputs: Inputs, left_ids: Frame, right_ids: Frame) -> float:
    """Return the number of distinct ids in both frames, as a proportion of those in the smaller one."""
    left_ids, right_ids = left_ids.drop_nulls().unique(), right_ids.drop_nulls().unique()
    shared_count = _count_rows(inputs.engine.join_frames(left_ids, right_ids, "id", "inner"))
    return shared_count and shared_count / min(_count_rows(left_ids), _count_rows(right_ids))


def _describe_pair(left_sample: Sample, right_sample: Sample, pair: _KeyPair) -> str:
    return (
        f"Column {quote_text(pair.left.name)} of {left_sample.label} and column {quote_text(pair.right.name)} of "
        f"{right_sample.label} seem to contain the same ids in a different order"
    )


def _make_order_error(left_sample: Sample, right_sample: Sample, pair: _KeyPair) -> InputError:
    option_value = f"{pair.left.name}={pair.right.name}"
    message = (
        f"{_describe_pair(left_sample, right_sample, pair)}. Join on them with "
        f"--id {quote_shell_argument(option_value)}, or join by row order with --id none."
    )
    return AmbiguousInputError(message, "id", [option_value, "none"])


def _make_spelling_error(left_sample: Sample, right_sample: Sample, pair: _KeyPair) -> InputError:
    return InputError(
        f"{_describe_pair(left_sample, right_sample, pair)} and format, such as {quote_text(pair.left.cells[0])} and "
        f"{quote_text(pair.right.cells[0])}. Write the ids in one format, or join by row order with --id none."
    )
