"""A table whose rows are divided among one or more sources (partitions)."""

import hashlib
from collections.abc import Sequence
from itertools import chain, compress, islice, takewhile
from pathlib import Path
from urllib.parse import unquote

from reportgen.errors import InputError, format_list
from reportgen.filesystem import compute_file_sha256
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.cell_error import CellPredicate
from reportgen.ingestion.parsing.column_names import TRAINING_MARKERS, normalize_column_name, split_words
from reportgen.ingestion.parsing.numbers import NUMBER_FORMATS, infer_number_format
from reportgen.ingestion.sample import Sample, SampledColumn
from reportgen.ingestion.sources.base import LocatedCell, Source

_SEARCH_BATCH_SIZE = 20_000


class PartitionedSource:
    """The non-empty `sources` as one table, with columns matched by name. `decimal` is the value of --decimal.

    A `key=value` directory whose value differs between the sources adds a column named `key`.
    """

    def __init__(self, sources: Sequence[Source], decimal: str | None = None) -> None:
        self.sources = [source for source in sources if any(source.sample_cells.values())] or list(sources[:1])
        first_source, *other_sources = self.sources
        self.display_name = first_source.display_name + (f" and {len(other_sources)} more" if other_sources else "")
        if not any(first_source.sample_cells.values()):
            raise InputError(f"{first_source.display_name} has no rows.")
        # For each source: the constant columns derived from its path.
        self.partition_values = _add_split_column(self.sources, _parse_hive_partitions(self.sources))
        # For each source: the table's column names, mapped to the names in that source.
        self.column_name_maps = [_match_column_names(first_source, source) for source in self.sources]
        self.sample = self._build_sample(decimal)

    @property
    def paths(self) -> list[Path]:
        """The paths of the sources that are files."""
        return [source.path for source in self.sources if source.path]

    def find_cell(self, column: str, predicate: CellPredicate) -> LocatedCell:
        """Return the first cell of `column` that satisfies `predicate`, or an empty cell if none does."""
        for source, name_map in zip(self.sources, self.column_name_maps, strict=True):
            if column not in name_map:
                continue
            cells = source.iterate_cells(name_map[column])
            while batch := list(islice(cells, _SEARCH_BATCH_SIZE)):
                for location, text in compress(batch, predicate([text for _, text in batch])):
                    return LocatedCell(f"{source.display_name}, {location}", text)
        return LocatedCell(self.display_name, "")

    def _build_sample(self, decimal: str | None) -> Sample:
        first_source = self.sources[0]
        cells_by_column = {
            name: self._concatenate_sample_cells(name)
            for name in first_source.sample_cells
            if all(name in name_map for name_map in self.column_name_maps)
        }
        for key in self.partition_values[0]:
            cells_by_column[key] = [values[key] for values in self.partition_values]
        number_format = infer_number_format(chain.from_iterable(cells[:50] for cells in cells_by_column.values()))
        columns = {
            name: SampledColumn(
                name,
                cells,
                table_number_format=number_format,
                is_single_precision=name in first_source.float32_columns,
                delimiter=first_source.delimiter,
                explicit_number_format=NUMBER_FORMATS.get(decimal),
            )
            for name, cells in cells_by_column.items()
        }
        return Sample(self.display_name, columns, first_source.has_header)

    def _concatenate_sample_cells(self, column: str) -> list[str]:
        samples = (
            source.sample_cells[name_map[column]]
            for source, name_map in zip(self.sources, self.column_name_maps, strict=True)
        )
        return list(islice(chain.from_iterable(samples), limits.MAX_SAMPLE_ROWS))


def compute_checksum(paths_by_table: Sequence[Sequence[Path]]) -> str | None:
    """Return the SHA-256 of each table in `paths_by_table`, joined by " + ", or None if there are no files.

    The checksum of a table with several files is the SHA-256 of their concatenated checksums.
    """
    table_checksums = []
    for paths in filter(None, paths_by_table):
        checksums = list(map(compute_file_sha256, paths))
        is_single_file = len(checksums) == 1
        table_checksums.append(
            checksums[0] if is_single_file else hashlib.sha256("".join(checksums).encode()).hexdigest()
        )
    return " + ".join(table_checksums) or None


def _match_column_names(reference: Source, source: Source) -> dict[str, str]:
    """Map the column names of `reference` to those of `source`; raise InputError if either lacks a named column."""
    names_by_normalized = {normalize_column_name(name): name for name in source.sample_cells}
    name_map = {}
    for name in reference.sample_cells:
        if match := name if name in source.sample_cells else names_by_normalized.get(normalize_column_name(name)):
            name_map[name] = match
    matched_names = set(name_map.values())
    _validate_no_missing_columns(source, reference, [name for name in reference.sample_cells if name not in name_map])
    _validate_no_missing_columns(reference, source, [name for name in source.sample_cells if name not in matched_names])
    return name_map


def _validate_no_missing_columns(source: Source, other_source: Source, unmatched_names: Sequence[str]) -> None:
    """Raise InputError for the `unmatched_names` of `other_source` that `source` lacks, except unnamed columns."""
    if missing_names := [name for name in unmatched_names if not name.startswith("Unnamed: ")]:
        raise InputError(
            f"{source.display_name} lacks {format_list(missing_names)}, which {other_source.display_name} has. "
            "All files must have the same columns."
        )


def _parse_hive_partitions(sources: Sequence[Source]) -> list[dict[str, str]]:
    """Return each source's `key=value` directories, for the keys that all `sources` have and that are not constant."""
    partitions = []
    for source in sources:
        directories = source.path.parts[:-1] if source.path else ()
        partitions.append(dict(unquote(directory).split("=", 1) for directory in directories if "=" in directory))
    keys = [
        key
        for key in partitions[0]
        if key not in sources[0].sample_cells
        and all(key in partition for partition in partitions)
        and len({partition[key] for partition in partitions}) > 1
    ]
    return [{key: partition[key] for key in keys} for partition in partitions]


def _add_split_column(sources: Sequence[Source], partition_values: list[dict[str, str]]) -> list[dict[str, str]]:
    """Add a train/test column to `partition_values` if the paths of only some `sources` mark training data."""
    paths = [source.path.absolute().parts if source.path else () for source in sources]
    common_prefix_length = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))
    training_flags = [
        any(TRAINING_MARKERS.intersection(split_words(name)) for name in path[common_prefix_length:] if "=" not in name)
        for path in paths
    ]
    if not any(training_flags) or all(training_flags):
        return partition_values
    column = "split by file" if "split" in {*sources[0].sample_cells, *partition_values[0]} else "split"
    return [
        values | {column: "train" if is_training else "test"}
        for values, is_training in zip(partition_values, training_flags, strict=True)
    ]
