"""The chart types, as immutable data that is independent of Altair."""

from dataclasses import dataclass

from reportgen.charts import theme

type Values = tuple[float, ...]
type Chart = LineChart | IntervalChart | IconArray | Heatmap

ICONS_PER_ROW = 20


@dataclass(frozen=True)
class Axis:
    """A quantitative axis from `minimum` to `maximum`, whose ticks have the d3 number format `format`."""

    title: str
    minimum: float = 0.0
    maximum: float = 1.0
    format: str = ".4~%"
    ticks: Values = ()
    # Replace the formatted `ticks`, one for one.
    tick_labels: tuple[str, ...] = ()
    # Of a power scale. An exponent below 1 spreads out small values.
    exponent: float = 1.0
    # On an axis of periods or runs: the tooltip text for each integer position.
    point_names: tuple[str, ...] = ()

    def normalize_value(self, value: float) -> float:
        """Return the position of `value` along the axis, clamped to [0, 1]."""
        fraction = (value - self.minimum) / (self.maximum - self.minimum)
        return float(min(max(fraction, 0), 1) ** self.exponent)

    def denormalize_position(self, position: float) -> float:
        """Return the data value at `position`, a fraction of the axis length."""
        return float(self.minimum + (self.maximum - self.minimum) * max(position, 0) ** (1 / self.exponent))


@dataclass(frozen=True)
class Line:
    """One series of a line chart. `band` holds the lower and upper bounds of a shaded interval."""

    label: str
    x: Values
    y: Values
    color: str = theme.MODEL
    dash: tuple[int, int] = (1, 0)
    # A Vega interpolation method.
    interpolation: str = "linear"
    band: tuple[Values, Values] | None = None
    has_points: bool = False

    @classmethod
    def make_reference(cls, label: str, x: Values, y: Values) -> Line:
        """Return a muted, dashed reference line through the points `x`, `y`."""
        return cls(label, x, y, theme.MUTED, theme.REFERENCE_DASH)


@dataclass(frozen=True)
class Marker:
    """A labeled point on a line chart."""

    label: str
    x: float
    y: float
    is_filled: bool = True


@dataclass(frozen=True)
class LineChart:
    """Lines and markers on two axes. `height` is in pixels."""

    x_axis: Axis
    y_axis: Axis
    lines: tuple[Line, ...]
    markers: tuple[Marker, ...] = ()
    height: int = 270


@dataclass(frozen=True)
class IntervalRow:
    """A point estimate and its confidence interval."""

    label: str
    value: float
    lower_bound: float
    upper_bound: float
    is_highlighted: bool = False


@dataclass(frozen=True)
class IntervalChart:
    """A forest plot of `rows`, with a reference line at `overall_value`."""

    x_axis: Axis
    rows: tuple[IntervalRow, ...]
    overall_value: float
    overall_label: str
    color: str = theme.MODEL


@dataclass(frozen=True)
class IconGroup:
    """The icons for one cell of a confusion matrix. `is_truncated` adds an ellipsis after them."""

    label: str
    icon_count: int
    is_truncated: bool = False


@dataclass(frozen=True)
class IconArray:
    """A binary confusion matrix as icons, with a box around the predicted positives."""

    false_negatives: IconGroup
    true_positives: IconGroup
    false_positives: IconGroup
    true_negatives: IconGroup
    box_label: str


@dataclass(frozen=True)
class HeatmapCell:
    """One cell of a heatmap. All cells show the first index of `text_candidates` at which all their texts fit."""

    row_index: int
    column_index: int
    row_proportion: float
    text_candidates: tuple[str, ...]
    tooltip: str


@dataclass(frozen=True)
class Heatmap:
    """A multiclass confusion matrix. `title` is shown above `column_labels`, which must be a few characters long."""

    title: str
    row_labels: tuple[str, ...]
    column_labels: tuple[str, ...]
    cells: tuple[HeatmapCell, ...]
