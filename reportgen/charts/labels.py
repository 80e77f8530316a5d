"""Text measurement, and the placement of labels on a line chart so that they overlap as little as possible."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

from reportgen.charts import theme
from reportgen.charts.chart_types import Line, LineChart

type Point = tuple[float, float]

# In pixels.
_MAX_LABEL_WIDTH = 250
_LABEL_HEIGHT = 16
_ANCHOR_GAP = 7
_SAMPLE_SPACING = 5
_GRID_CELL_SIZE = 20
# Fractions of a line's length at which its label may be anchored, in order of preference.
_ANCHOR_FRACTIONS = (0.5, 0.65, 0.35, 0.8, 0.2, 0.92, 0.08)
# The line index of a marker's label.
_NO_LINE = -1


@dataclass(frozen=True)
class Label:
    """A positioned label. Coordinates are pixels from the top left corner of the plot."""

    text: str
    color: str
    left: float
    center_y: float
    width: float
    anchor: Point

    @property
    def leader_line(self) -> tuple[Point, ...]:
        """The endpoints of a line from `anchor` to the label, or () if the label is adjacent to `anchor`."""
        x, y = self.anchor
        nearest_x = min(max(x, self.left), self.left + self.width)
        nearest_y = min(max(y, self.center_y - 7), self.center_y + 7)
        nearest_point = nearest_x, nearest_y
        return (self.anchor, nearest_point) if math.dist(self.anchor, nearest_point) > 14 else ()

    def contains_point(self, x: float, y: float, margin: float = 2) -> bool:
        """Return whether (`x`, `y`) is inside the bounding box, extended by `margin`."""
        return -margin < x - self.left < self.width + margin and abs(y - self.center_y) < _LABEL_HEIGHT / 2 + margin

    def overlaps_label(self, other: Label) -> bool:
        """Return whether this label overlaps `other`, or is within 4 px of it horizontally."""
        overlaps_vertically = abs(self.center_y - other.center_y) < _LABEL_HEIGHT
        return (
            overlaps_vertically and self.left < other.left + other.width + 4 and other.left < self.left + self.width + 4
        )


def estimate_text_width(text: str) -> float:
    """Return a slight overestimate of the width of `text` in pixels, in bold at the theme's font size."""
    return sum(map(_estimate_character_width, text)) * theme.FONT_SIZE


def _estimate_character_width(character: str) -> float:
    """Return the approximate width of `character` in em."""
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW%@…":
        return 1.0
    if character in " ijlft.,:'-":
        return 0.34
    return 0.75 if character.isupper() or not character.isascii() else 0.59


def truncate_middle(text: str, max_width: float) -> str:
    """Return `text` shortened to `max_width` pixels. The end is preserved, since names often differ only there."""
    length = min(len(text), int(max_width / 4))
    while True:
        suffix_length = length // 3
        candidate = (
            text if length == len(text) else f"{text[: length - suffix_length]}…{text[len(text) - suffix_length :]}"
        )
        if estimate_text_width(candidate) <= max_width:
            return candidate
        length -= 1


def wrap_text(text: str, max_width: float) -> list[str]:
    """Split `text` into lines of at most `max_width` pixels. Only a word that exceeds `max_width` is broken."""
    lines = [""]
    for word in re.findall(r"[^ _/.-]+[ _/.-]*|[ _/.-]+", text):
        for segment in [word] if estimate_text_width(word.rstrip()) <= max_width else word:
            if lines[-1] and estimate_text_width((lines[-1] + segment).rstrip()) > max_width:
                lines.append("")
            lines[-1] += segment
    return [line.strip() for line in lines]


class _CollisionIndex:
    """The lines, markers and labels already on a plot. Points on lines are stored in a spatial hash."""

    def __init__(self, paths: list[list[Point]], marker_points: list[Point]) -> None:
        self.labels: list[Label] = []
        self._marker_points = marker_points
        self._grid: dict[tuple[int, int], list[tuple[Point, int]]] = defaultdict(list)
        for line_index, path in enumerate(paths):
            for x, y in path:
                self._grid[int(x // _GRID_CELL_SIZE), int(y // _GRID_CELL_SIZE)].append(((x, y), line_index))

    def compute_penalty(self, label: Label, line_index: int) -> float:
        """Return the collision penalty of `label`, which belongs to the line at `line_index`."""
        rows = range(int(label.center_y // _GRID_CELL_SIZE) - 1, int(label.center_y // _GRID_CELL_SIZE) + 2)
        columns = range(int(label.left // _GRID_CELL_SIZE) - 1, int((label.left + label.width) // _GRID_CELL_SIZE) + 2)
        # A label that is merely close to another line has a small penalty, because it could be attributed to it.
        line_penalty = sum(
            3 if label.contains_point(*point) else 0.15 * (line_index not in (other_index, _NO_LINE))
            for grid_cell in product(columns, rows)
            for point, other_index in self._grid.get(grid_cell, ())
            if label.contains_point(*point, 12)
        )
        label_overlap_count = sum(map(label.overlaps_label, self.labels))
        marker_overlap_count = sum(label.contains_point(*point, 5) for point in self._marker_points)
        return 1000 * label_overlap_count + 100 * marker_overlap_count + line_penalty


def position_labels(chart: LineChart, width: float, height: float) -> list[Label]:
    """Greedily position the marker labels, then the line labels, of `chart` in a `width` by `height` pixel plot."""

    def convert_to_pixels(x: float, y: float) -> Point:
        return chart.x_axis.normalize_value(x) * width, (1 - chart.y_axis.normalize_value(y)) * height

    paths = [list(_sample_path([convert_to_pixels(*vertex) for vertex in _get_vertices(line)])) for line in chart.lines]
    marker_points = [convert_to_pixels(marker.x, marker.y) for marker in chart.markers]
    label_requests = [
        (marker.label, theme.TEXT, [point], _NO_LINE)
        for marker, point in zip(chart.markers, marker_points, strict=True)
    ]
    for line_index, (line, path) in enumerate(zip(chart.lines, paths, strict=True)):
        anchors = [path[int(len(path) * fraction)] for fraction in _ANCHOR_FRACTIONS] if path else []
        label_requests.append((line.label, line.color, anchors, line_index))

    collisions = _CollisionIndex(paths, marker_points)
    for text, color, anchors, line_index in label_requests:
        if not (text and anchors):
            continue
        candidates = sorted(
            _generate_candidates(truncate_middle(text, _MAX_LABEL_WIDTH), color, anchors, width, height),
            key=lambda candidate: candidate[1],
        )
        best_label, min_penalty = candidates[0][0], math.inf
        for label, distance_penalty in candidates:
            if distance_penalty >= min_penalty:
                break
            penalty = collisions.compute_penalty(label, line_index) + distance_penalty
            if penalty < min_penalty:
                best_label, min_penalty = label, penalty
        collisions.labels.append(best_label)
    return collisions.labels


def _generate_candidates(
    text: str, color: str, anchors: list[Point], width: float, height: float
) -> Iterator[tuple[Label, float]]:
    """Yield candidate labels around `anchors`, each with a penalty for its anchor's rank and its distance from it."""
    text_width, row_height = estimate_text_width(text), _LABEL_HEIGHT / 2 + _ANCHOR_GAP - 2
    for rank, (x, y) in enumerate(anchors):
        for row_offset in (-1, 1, 0, -2.3, 2.3, *((-3.6, 3.6, -5, 5) if rank == 0 else ())):
            center_y = min(max(y + row_offset * row_height, -4), height - _LABEL_HEIGHT / 2)
            distance_penalty = rank * 0.2 + max(abs(row_offset) - 1, 0) * 5
            for left in (x + _ANCHOR_GAP, x - text_width - _ANCHOR_GAP, x - text_width / 2):
                clamped_left = min(max(left, 2), width - text_width)
                yield Label(text, color, clamped_left, center_y, text_width, (x, y)), distance_penalty


def _get_vertices(line: Line) -> list[Point]:
    """Return the points of `line`, plus the corners of a step line that has at most 60 points."""
    points = list(zip(line.x, line.y, strict=True))
    if line.interpolation == "linear" or len(points) > 60:
        return points
    vertices: list[Point] = []
    for start, end in pairwise(points):
        corner = (start[0], end[1]) if line.interpolation == "step-before" else (end[0], start[1])
        vertices += [start, corner]
    return vertices + points[-1:]


def _sample_path(vertices: list[Point]) -> Iterator[Point]:
    """Yield points `_SAMPLE_SPACING` pixels apart along the polyline through `vertices`."""
    offset = 0.0
    yield from vertices[:1]
    for start, end in pairwise(vertices):
        length = math.dist(start, end)
        while offset < length:
            yield start[0] + (end[0] - start[0]) * offset / length, start[1] + (end[1] - start[1]) * offset / length
            offset += _SAMPLE_SPACING
        offset -= length
