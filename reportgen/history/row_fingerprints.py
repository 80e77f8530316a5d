"""Finding the previous input's rows in the current input, from a few hashes. No row is stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from reportgen.ingestion.schema import CASE_ID, get_predicted_column, get_score_column
from reportgen.stats.numeric import BoolArray

type HashArray = NDArray[np.uint64]
_PositiveInt = Annotated[int, Meta(gt=0)]
_HexHash = Annotated[str, Meta(pattern="^[0-9a-f]{1,16}$")]

_MAX_PROBES = 128
_HEX_DIGITS_PER_PROBE = 8
_MAX_COLLISION_PROBABILITY = 0.7
_ROLLING_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
# A window of rows is distinctive once consecutive rows differ this many times. An entire file needs fewer.
_MIN_WINDOW_TRANSITIONS = 40
_MIN_FILE_TRANSITIONS = 3
_MIN_OVERLAP_Z_SCORE = 3.5
_MAX_COMPLETE_MATCH_P_VALUE = 1e-5
_MAX_RETENTION_COLLISION_PROBABILITY = 0.3
_ID_SHIFTS = (1, 2, 3)
# Limits on how far the overlap implied by row order or ids may differ from the overlap that the probes estimate.
_MAX_MISMATCH_Z_SCORE = 2.5
_OVERLAP_TOLERANCE = 0.15


class HashWindow(Struct):
    """The polynomial rolling hash of `row_count` consecutive rows."""

    row_count: _PositiveInt = field(name="rows")
    rolling_hash: _HexHash = field(name="hash")


class RowFingerprints(Struct):
    """The stored hashes of one input.

    `probes` is a bottom-k sample of the row hashes. An unrelated input contains each with `collision_probability`.
    """

    row_count: _PositiveInt = field(name="rows")
    head: HashWindow | None = field(name="head")
    tail: HashWindow | None = field(name="tail")
    probes: Annotated[str, Meta(pattern="^([0-9a-f]{8})*$")] = field(name="probes")
    collision_probability: Annotated[float, Meta(ge=0, le=1)] = field(name="chance")
    max_id_hash: _HexHash | None = field(name="highest_id")


@dataclass(frozen=True)
class HashedRows:
    """An input's labeled rows, in order. A row is identified by its id, if any, and the first model's prediction."""

    prediction_hashes: HashArray
    ids: Any

    @classmethod
    def from_frame(cls, frame: nw.DataFrame[Any]) -> Self:
        """Hash the rows of `frame`, by score if it has one, and otherwise by predicted label."""
        column = get_score_column(0) if get_score_column(0) in frame.columns else get_predicted_column(0)
        prediction_hashes = pd.util.hash_array(frame[column].to_numpy().astype(np.float64))
        ids = frame[CASE_ID].fill_null("").to_numpy() if CASE_ID in frame.columns else None
        return cls(prediction_hashes, ids)

    @cached_property
    def _row_hashes(self) -> HashArray:
        if self.ids is None:
            return self.prediction_hashes
        return pd.util.hash_array(self._id_hashes + self.prediction_hashes)

    @cached_property
    def _id_hashes(self) -> HashArray:
        return pd.util.hash_array(self.ids, categorize=False)

    @cached_property
    def _hash_counts(self) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
        """The distinct row hashes, sorted and truncated as probes are, and the number of rows with each."""
        return np.unique(self._row_hashes.astype("<u4"), return_counts=True)

    @cached_property
    def _shifted_hashes(self) -> list[NDArray[np.uint32]]:
        """The sorted, truncated row hashes of unrelated inputs: each id has the prediction of a neighboring id."""
        id_hashes, prediction_hashes = self._id_hashes[self._id_order], self.prediction_hashes[self._id_order]
        return [
            np.sort(pd.util.hash_array(id_hashes + np.roll(prediction_hashes, shift)).astype("<u4"))
            for shift in _ID_SHIFTS
        ]

    @cached_property
    def _powers(self) -> HashArray:
        """The powers of the rolling hash's base, modulo 2**64."""
        return np.cumprod(np.append(np.uint64(1), np.full(len(self._row_hashes), _ROLLING_HASH_BASE)), dtype=np.uint64)

    @cached_property
    def _prefix_hashes(self) -> HashArray:
        """The rolling hash of each prefix of the rows, starting with the empty one."""
        return np.cumsum(np.append(np.uint64(0), self._row_hashes * self._powers[:-1]), dtype=np.uint64)

    @cached_property
    def _id_order(self) -> Any:
        """The row indices in ascending order of id. A shorter id sorts first, as numbers do."""
        ids = pd.Series(self.ids, dtype="str")
        return pd.DataFrame({"length": ids.str.len(), "id": ids}).sort_values(["length", "id"]).index.to_numpy()

    def compute_fingerprints(self) -> RowFingerprints:
        """Return the hashes by which a later run can recognize these rows."""
        row_count = len(self._row_hashes)
        transitions = np.flatnonzero(np.diff(self._row_hashes))
        head = tail = None
        if len(transitions) > _MIN_WINDOW_TRANSITIONS:
            head = self._hash_window(0, int(transitions[_MIN_WINDOW_TRANSITIONS]) + 2)
            tail = self._hash_window(int(transitions[-_MIN_WINDOW_TRANSITIONS]), row_count)
        elif len(transitions) >= _MIN_FILE_TRANSITIONS:
            head = tail = self._hash_window(0, row_count)
        probes, collision_probability = self._sample_probes()
        max_id_hash = None if self.ids is None else f"{self._row_hashes[self._id_order[-1]]:x}"
        return RowFingerprints(row_count, head, tail, probes, round(collision_probability, 4), max_id_hash)

    def _sample_probes(self) -> tuple[str, float]:
        """Return the hex-encoded probes ("" if they would collide too often) and their collision probability."""
        codes, _ = pd.factorize(self.prediction_hashes)
        code_counts = np.bincount(codes)
        # Exclude the most frequent prediction, which would collide if ids restart in each file.
        candidates = np.flatnonzero(codes != code_counts.argmax())
        if not len(candidates):
            return "", 1.0
        frequencies = code_counts[codes[candidates]]
        probability = float(np.mean(frequencies > 1 if self.ids is None else frequencies / len(codes)))
        if probability >= _MAX_COLLISION_PROBABILITY:
            return "", probability
        return np.sort(self._row_hashes[candidates])[:_MAX_PROBES].astype("<u4").tobytes().hex(), probability

    def estimate_overlap(self, previous: RowFingerprints) -> float:
        """Return the proportion of the `previous` rows that occur here, or 0 if collisions could explain it."""
        probes = np.frombuffer(bytes.fromhex(previous.probes), "<u4")
        if not len(probes):
            return 0.0
        match_rate = _compute_match_rate(probes, self._hash_counts[0])
        if not match_rate:
            return 0.0
        probability = self._estimate_collision_probability(previous, probes)
        # Equal probes match together. The second factor of the variance allows for the error in `probability`.
        effective_count = len(probes) ** 2 / float((np.unique(probes, return_counts=True)[1] ** 2).sum())
        variance = probability * (1 - probability) * (1 + len(probes) / previous.row_count) / effective_count
        max_collision_rate = probability + _MIN_OVERLAP_Z_SCORE * variance**0.5 + 2 / effective_count
        # The normal approximation is too conservative when every probe matches.
        is_complete = match_rate == 1 and probability**effective_count < _MAX_COMPLETE_MATCH_P_VALUE
        return match_rate if is_complete or match_rate > max_collision_rate else 0.0

    def _estimate_collision_probability(self, previous: RowFingerprints, probes: NDArray[np.uint32]) -> float:
        """Return the probability that one of the `probes` of `previous` occurs here if the inputs are unrelated."""
        if self.ids is not None:
            # Ids that restart in each file collide whenever the predictions are equal.
            match_rates = [_compute_match_rate(probes, hashes) for hashes in self._shifted_hashes]
            probability = max(previous.collision_probability, float(np.mean(match_rates)))
        else:
            # A larger input has more opportunities to contain a score by chance.
            size_ratio = max(len(self._row_hashes) / previous.row_count, 1)
            # The Good-Turing estimate of coverage, without the most frequent prediction, which is never a probe.
            row_counts = np.sort(self._hash_counts[1])[:-1]
            coverage = int(row_counts[row_counts > 1].sum()) / max(int(row_counts.sum()), 1)
            probability = max(1 - (1 - previous.collision_probability) ** size_ratio, coverage)
        return max(probability, 1 / previous.row_count)

    def estimate_retention(self, previous: RowFingerprints) -> float | None:
        """Return the overlap with `previous`, corrected for collisions, or None if they are too frequent for that."""
        probability = previous.collision_probability
        if probability > _MAX_RETENTION_COLLISION_PROBABILITY:
            return None
        return max(self.estimate_overlap(previous) - probability, 0) / (1 - probability)

    def has_same_ends(self, previous: RowFingerprints) -> bool:
        """Return whether these rows start and end as those of `previous` do, and are as many."""
        head, tail, row_count = previous.head, previous.tail, len(self._row_hashes)
        if not (head and tail) or row_count != previous.row_count or max(head.row_count, tail.row_count) > row_count:
            return False
        return (self._hash_window(0, head.row_count), self._hash_window(row_count - tail.row_count, row_count)) == (
            head,
            tail,
        )

    def find_new_rows_by_order(self, previous: RowFingerprints) -> BoolArray | None:
        """Return a mask of the rows after the tail of `previous`, or before its head; None if neither fits."""
        indices = np.arange(len(self._row_hashes))
        candidate_masks = []
        if previous.tail and (tail_starts := self._find_window(previous.tail)):
            tail_end = tail_starts[-1] + previous.tail.row_count
            if tail_end <= previous.row_count:
                candidate_masks.append(indices >= tail_end)
        head_starts = self._find_window(previous.head) if previous.head else []
        if head_starts and len(indices) - head_starts[0] <= previous.row_count:
            candidate_masks.append(indices < head_starts[0])
        is_new = max(candidate_masks, key=np.count_nonzero, default=None)
        if is_new is None:
            return None
        implied_overlap = np.count_nonzero(~is_new) / previous.row_count
        if not (probe_overlap := self.estimate_overlap(previous)):
            # Ids that restart in each file make a window of equal predictions match at its old position.
            is_at_old_position = implied_overlap == 1 or not is_new.any()
            return None if self.ids is not None and previous.probes and is_at_old_position else is_new
        # In an input that is sorted by another column first, new rows also lie between old ones.
        probe_count = len(previous.probes) / _HEX_DIGITS_PER_PROBE
        standard_error = (max(implied_overlap * (1 - implied_overlap), 0) / probe_count) ** 0.5
        tolerance = max(_MAX_MISMATCH_Z_SCORE * standard_error, _OVERLAP_TOLERANCE / 3)
        return is_new if implied_overlap - probe_overlap < tolerance else None

    def find_new_rows_by_id(self, previous: RowFingerprints) -> BoolArray | None:
        """Return a mask of the rows above the highest id of `previous`; None unless ids increase over time."""
        if self.ids is None or previous.max_id_hash is None:
            return None
        ranks = np.flatnonzero(self._row_hashes[self._id_order] == np.uint64(int(previous.max_id_hash, 16)))
        if not len(ranks) or (old_row_count := ranks[-1] + 1) > previous.row_count:
            return None
        if abs(old_row_count / previous.row_count - self.estimate_overlap(previous)) >= _OVERLAP_TOLERANCE:
            return None
        is_new = np.ones(len(self._row_hashes), bool)
        is_new[self._id_order[:old_row_count]] = False
        return is_new if is_new.any() else None

    def _hash_window(self, start: int, stop: int) -> HashWindow:
        rolling_hash = (self._row_hashes[start:stop] * self._powers[: stop - start]).sum()
        return HashWindow(int(stop - start), f"{rolling_hash:x}")

    def _find_window(self, window: HashWindow) -> list[int]:
        """Return the start index of each occurrence of `window`, by Rabin-Karp search."""
        prefix_hashes, length = self._prefix_hashes, window.row_count
        if length >= len(prefix_hashes):
            return []
        expected = self._powers[: len(prefix_hashes) - length] * np.uint64(int(window.rolling_hash, 16))
        return list(np.flatnonzero(prefix_hashes[length:] - prefix_hashes[:-length] == expected).tolist())


def _compute_match_rate(probes: NDArray[np.uint32], sorted_hashes: NDArray[np.uint32]) -> float:
    """Return the proportion of `probes` that occur in `sorted_hashes`."""
    return float(np.mean(sorted_hashes.take(sorted_hashes.searchsorted(probes), mode="clip") == probes))
