"""Charts as Altair objects. Field names are ours; users' text is only ever data."""

import json
import math
from collections.abc import Iterable
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from reportgen.charts import theme
from reportgen.charts.chart_types import (
    ICONS_PER_ROW,
    Axis,
    Chart,
    Heatmap,
    IconArray,
    IconGroup,
    IntervalChart,
    LineChart,
)
from reportgen.charts.labels import estimate_text_width, position_labels, truncate_middle, wrap_text

type Rows = list[dict[str, Any]]

LINE_HEIGHT = 15
# These fields hold literal colors and pixel positions, so they have no scale.
COLOR_ENCODING = {"field": "colour", "type": "nominal", "scale": None}
FILL_ENCODING = COLOR_ENCODING | {"field": "fill"}
LEFT_ENCODING = {"field": "left", "type": "quantitative", "scale": None}
TOP_ENCODING = {"field": "top", "type": "quantitative", "scale": None}
TEXT_ENCODING = {"field": "text", "type": "nominal"}
# In pixels.
_MAX_ROW_LABEL_WIDTH = 134
_ROW_NUMBER_WIDTH = 18
_MAX_CELL_WIDTH = 56
# The largest off-diagonal row proportion gets the darkest color, provided that it is at least this.
_MIN_COLOR_SCALE_MAXIMUM = 0.1
# In pixels.
_LINE_CHART_PADDING = {"left": 64, "right": 14, "top": 14, "bottom": 46}
_INTERVAL_CHART_PADDING = {"left": 124, "right": 22, "top": 24, "bottom": 46}
_INTERVAL_ROW_HEIGHT = 22
_ICON_SPACING = 16
_ICON_MARGIN = 11.0
# The wheel alone must still scroll the page. Browsers report a touchpad pinch as Ctrl + wheel.
_ZOOM_EVENT = "wheel![event.ctrlKey || event.metaKey]"
_LABEL_MARK = {"type": "text", "align": "left", "fontWeight": "bold"}


def make_position_encoding(field: str, axis: Axis, is_zoomable: bool = False) -> dict[str, Any]:
    """Return the encoding that plots `field` ("x" or "y") on `axis`."""
    guide: dict[str, Any] = {"title": axis.title, "format": axis.format, "tickCount": 4, "labelOverlap": "greedy"}
    is_fixed_unit_interval = (axis.minimum, axis.maximum) == (0, 1) and not is_zoomable
    ticks = axis.ticks or ((0, 0.25, 0.5, 0.75, 1) if is_fixed_unit_interval else ())
    if ticks:
        guide |= {"values": list(ticks), "tickCount": len(ticks)}
    if axis.tick_labels:
        guide["labelExpr"] = f"{json.dumps(axis.tick_labels)}[indexof({json.dumps(axis.ticks)}, datum.value)]"
    guide |= {"titleX": -50, "titlePadding": 0} if field == "y" else {"labelFlush": 12}
    scale: dict[str, Any] = {"domain": [axis.minimum, axis.maximum], "nice": False, "zero": False}
    if axis.exponent != 1:
        scale |= {"type": "pow", "exponent": axis.exponent}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": guide}


def make_tooltip_encoding(field: str, axis: Axis) -> dict[str, Any]:
    """Return the tooltip entry for `field`, with the title and the unit of `axis`."""
    number_format = ".2~%" if "%" in axis.format else ",.6~r"
    return {"field": field, "type": "quantitative", "title": axis.title, "format": number_format}


def make_layer(rows: Rows, mark: Any, **encoding: Any) -> alt.Chart:
    """Return a layer that draws `rows` with `mark` and `encoding`."""
    # Altair repeatedly deep-copies a list, but not a tuple.
    return alt.Chart({"values": tuple(rows)}, mark=mark, encoding=alt.FacetedEncoding(**encoding))


def combine_layers(layers: Iterable[alt.Chart], padding: dict[str, int], height: float) -> alt.LayerChart:
    """Return a themed chart of the non-empty `layers`. `height` excludes `padding`."""
    return alt.LayerChart(
        layer=[layer for layer in layers if layer.data["values"]],
        width=theme.WIDTH - padding["left"] - padding["right"],
        height=height,
        padding=padding,
        autosize="none",
        config=theme.VEGA_CONFIG,
    )


def build_heatmap(chart: Heatmap, interactive: bool) -> alt.LayerChart:
    """Return the Altair chart for `chart`, with tooltips if `interactive`."""
    row_count, column_count = len(chart.row_labels), len(chart.column_labels)
    wrapped_labels = [wrap_text(label, _MAX_ROW_LABEL_WIDTH) for label in chart.row_labels]
    # If the columns are numbered, each row shows its number between its label and its cells.
    number_width = 0 if chart.row_labels[0] == chart.column_labels[0] else _ROW_NUMBER_WIDTH
    label_width = math.ceil(max(estimate_text_width(line) for lines in wrapped_labels for line in lines))
    left_padding = label_width + 8 + number_width
    cell_width = min((theme.WIDTH - left_padding - 8) / column_count, _MAX_CELL_WIDTH)
    cell_height = max(min(cell_width, 30), LINE_HEIGHT * max(map(len, wrapped_labels)) + 1)
    plot_width, plot_height = column_count * cell_width, row_count * cell_height
    column_headers = _position_column_headers(chart.column_labels, cell_width)
    top_padding = LINE_HEIGHT * (1 + len({header["top"] for header in column_headers})) + 6

    row_headers = [
        {
            "left": -6 - number_width,
            "top": (row_index + 0.5) * cell_height + (line_index - (len(lines) - 1) / 2) * LINE_HEIGHT,
            "text": line,
        }
        for row_index, lines in enumerate(wrapped_labels)
        for line_index, line in enumerate(lines)
    ]
    if number_width:
        row_headers += [
            {"left": -4, "top": (row_index + 0.5) * cell_height, "text": chart.column_labels[row_index]}
            for row_index in range(row_count)
        ]
    title = {
        "left": max(min(0, theme.WIDTH - left_padding - estimate_text_width(chart.title)), -left_padding),
        "top": 8 - top_padding,
        "text": chart.title,
    }
    horizontal_rules = [{"top": index * cell_height} for index in range(row_count + 1)]
    vertical_rules = [{"left": index * cell_width} for index in range(column_count + 1)]
    diagonal = [{"left": index * cell_width, "top": index * cell_height} for index in range(row_count)]
    cells = _position_cells(chart, cell_width, cell_height, interactive)
    cell_texts = _position_cell_texts(chart, cell_width, cell_height)

    cell_mark = {"type": "rect", "width": cell_width, "height": cell_height, "align": "left", "baseline": "top"}
    position = {"x": LEFT_ENCODING, "y": TOP_ENCODING}
    tooltip = {"tooltip": TEXT_ENCODING} if interactive else {}
    layers = [
        make_layer(horizontal_rules, {"type": "rule", "color": theme.GRID, "x": 0, "x2": plot_width}, y=TOP_ENCODING),
        make_layer(vertical_rules, {"type": "rule", "color": theme.GRID, "y": 0, "y2": plot_height}, x=LEFT_ENCODING),
        make_layer(cells, cell_mark, **position, fill=COLOR_ENCODING, **tooltip),
        make_layer(diagonal, cell_mark | {"filled": False, "stroke": theme.TEXT, "strokeWidth": 1}, **position),
        make_layer(cell_texts, {"type": "text"}, **position, text=TEXT_ENCODING, color=COLOR_ENCODING),
        make_layer(row_headers, {"type": "text", "align": "right"}, **position, text=TEXT_ENCODING),
        make_layer(column_headers, {"type": "text"}, **position, text=TEXT_ENCODING),
        make_layer([title], {"type": "text", "align": "left", "color": theme.MUTED}, **position, text=TEXT_ENCODING),
    ]
    return combine_layers(layers, {"left": left_padding, "right": 8, "top": top_padding, "bottom": 2}, plot_height)


def _position_cells(chart: Heatmap, cell_width: float, cell_height: float, interactive: bool) -> Rows:
    """Return the position and color of each cell of `chart`, and its tooltip if `interactive`."""
    error_proportions = [cell.row_proportion for cell in chart.cells if cell.row_index != cell.column_index]
    scale_maximum = max([_MIN_COLOR_SCALE_MAXIMUM, *error_proportions])
    return [
        {
            "left": cell.column_index * cell_width,
            "top": cell.row_index * cell_height,
            "colour": _compute_cell_color(cell.row_proportion, cell.row_index == cell.column_index, scale_maximum),
        }
        | ({"text": cell.tooltip} if interactive else {})
        for cell in chart.cells
    ]


def _position_cell_texts(chart: Heatmap, cell_width: float, cell_height: float) -> Rows:
    """Return the first text candidates that fit in `cell_width` for all cells of `chart`, or [] if none do."""
    for texts in zip(*(cell.text_candidates for cell in chart.cells), strict=True):
        if max(map(estimate_text_width, texts)) <= cell_width - 1:
            return [
                {
                    "left": (cell.column_index + 0.5) * cell_width,
                    "top": (cell.row_index + 0.5) * cell_height,
                    "text": text,
                    "colour": "white"
                    if cell.row_index == cell.column_index and cell.row_proportion > 0.5
                    else theme.TEXT,
                }
                for cell, text in zip(chart.cells, texts, strict=True)
            ]
    return []


def _position_column_headers(labels: tuple[str, ...], cell_width: float) -> Rows:
    """Return `labels` on one line if they fit, else staggered on two lines, else only every fifth label."""
    line_count = math.ceil((max(map(estimate_text_width, labels)) + 1) / cell_width)
    headers: Rows = [{"left": (index + 0.5) * cell_width, "top": -9, "text": text} for index, text in enumerate(labels)]
    if line_count > 2:
        return headers[4::5]
    if line_count == 2:
        for header in headers[::2]:
            header["top"] -= LINE_HEIGHT
    return headers


def _compute_cell_color(proportion: float, is_diagonal: bool, scale_maximum: float) -> str:
    """Return the hex color for `proportion`. Mid-tones are skipped, because no text color contrasts with them."""
    if is_diagonal:
        base_color = theme.MODEL
        intensity = 0.8 + (proportion - 0.5) * 0.4 if proportion > 0.5 else 0.1 + proportion * 0.8
    else:
        base_color = theme.MISCLASSIFICATION
        intensity = 0.1 + 0.9 * (proportion / scale_maximum) ** 0.75
    channels = bytes.fromhex(base_color.removeprefix("#"))
    return "#" + "".join(f"{round(255 - (255 - channel) * min(intensity, 1)):02x}" for channel in channels)


def build_altair_chart(chart: Chart, interactive: bool = False) -> alt.LayerChart:
    """Return `chart` as an Altair object. `interactive` adds tooltips, and zoom on line charts."""
    match chart:
        case LineChart():
            return _build_line_chart(chart, interactive)
        case Heatmap():
            return build_heatmap(chart, interactive)
        case IntervalChart():
            return _build_interval_chart(chart, interactive)
        case _:
            return _build_icon_array(chart)


def build_specification(chart: Chart, interactive: bool = False) -> dict[str, Any]:
    """Return the Vega-Lite specification of `chart`. Schema validation is slow, so only tests do it."""
    with debug_mode(False):
        layer_chart: Any = build_altair_chart(chart, interactive)
        # The rows are already JSON values, and Altair would spend most of its time traversing and hashing them.
        datasets: dict[str, Rows] = {}
        for subchart in (layer_chart, *layer_chart.layer):
            if isinstance(subchart.data, dict):
                dataset_name = f"rows{len(datasets)}"
                datasets[dataset_name] = subchart.data["values"]
                subchart.data = {"name": dataset_name}
        # top_level=False bypasses any Altair theme or data transformer that the caller has enabled.
        specification: dict[str, Any] = layer_chart.to_dict(
            validate=False, context={"top_level": False, "pre_transform": False}
        )
    return specification | {"datasets": datasets}


def _build_line_chart(chart: LineChart, interactive: bool) -> alt.LayerChart:
    width = theme.WIDTH - _LINE_CHART_PADDING["left"] - _LINE_CHART_PADDING["right"]
    height = chart.height - _LINE_CHART_PADDING["top"] - _LINE_CHART_PADDING["bottom"]

    def convert_to_data_position(left: float, top: float) -> dict[str, Any]:
        # Labels use data coordinates, so that they move with their lines on zoom.
        return {
            "x": chart.x_axis.denormalize_position(left / width),
            "y": chart.y_axis.denormalize_position(1 - top / height),
        }

    paths_by_interpolation, bands_by_interpolation, points = _tabulate_lines(chart)
    labels = position_labels(chart, width, height)
    label_rows: Rows = []
    for line_index, label in enumerate(labels, len(chart.lines)):
        label_rows.append(
            convert_to_data_position(label.left, label.center_y) | {"text": label.text, "colour": label.color}
        )
        style = {"line": line_index, "colour": theme.MUTED, "dash": (1, 0), "size": 0.8, "text": label.text}
        paths_by_interpolation.setdefault("linear", []).extend(
            convert_to_data_position(*point) | style | {"step": index} for index, point in enumerate(label.leader_line)
        )

    position = {
        "x": make_position_encoding("x", chart.x_axis, interactive),
        "y": make_position_encoding("y", chart.y_axis, interactive),
    }
    line_encoding = position | {"color": COLOR_ENCODING, "detail": {"field": "line", "type": "nominal"}}
    stroke = {"strokeDash": {"expr": "datum.dash"}, "strokeWidth": {"expr": "datum.size"}, "strokeJoin": "round"}
    point_order = {"field": "step", "type": "quantitative"}
    layers = []
    for interpolation, paths in paths_by_interpolation.items():
        bands = bands_by_interpolation.get(interpolation, [])
        options = {"interpolate": interpolation, "clip": interactive}
        layers += [
            make_layer(bands, {"type": "area", "opacity": 0.16, **options}, **line_encoding, y2={"field": "high"}),
            make_layer(paths, {"type": "line", **stroke, **options}, **line_encoding, order=point_order),
        ]
    point_mark = {
        "type": "point",
        "opacity": 1,
        "strokeWidth": 1.8,
        "size": {"expr": "datum.area"},
        "clip": interactive,
    }
    layers += [
        make_layer(points, point_mark, **position, stroke=COLOR_ENCODING, fill=FILL_ENCODING),
        make_layer(label_rows, _LABEL_MARK, **position, text=TEXT_ENCODING, color=COLOR_ENCODING),
    ]
    if interactive:
        series_rows = [
            row for paths in paths_by_interpolation.values() for row in paths if row["colour"] != theme.MUTED
        ]
        layers.append(_make_tooltip_layer(chart, series_rows + points, position))
    return combine_layers(layers, _LINE_CHART_PADDING, height)


def _tabulate_lines(chart: LineChart) -> tuple[dict[str, Rows], dict[str, Rows], Rows]:
    """Return the data rows of `chart`: lines by interpolation method, bands by interpolation method, and points."""
    paths: dict[str, Rows] = {}
    bands: dict[str, Rows] = {}
    points: Rows = []
    for line_index, line in enumerate(chart.lines):
        stroke_width = 1.2 if line.color == theme.MUTED else 2.2
        style = {"line": line_index, "colour": line.color, "dash": line.dash, "size": stroke_width}
        rows = [
            {"x": x, "y": y, "step": index, "text": line.label, **style}
            for index, (x, y) in enumerate(zip(line.x, line.y, strict=True))
        ]
        paths.setdefault(line.interpolation, []).extend(rows)
        if line.band:
            bands.setdefault(line.interpolation, []).extend(
                row | {"y": lower_bound, "high": upper_bound}
                for row, lower_bound, upper_bound in zip(rows, *line.band, strict=True)
            )
        if line.has_points:
            points += [row | {"fill": line.color, "area": 24} for row in rows]
    for marker in chart.markers:
        fill = theme.TEXT if marker.is_filled else "white"
        points.append(
            {"x": marker.x, "y": marker.y, "text": marker.label, "colour": theme.TEXT, "fill": fill, "area": 80}
        )
    return paths, bands, points


def _make_tooltip_layer(chart: LineChart, rows: Rows, position: dict[str, Any]) -> alt.Chart:
    """Return invisible hover targets at `rows`, with tooltips and the zoom selection."""
    if point_names := chart.x_axis.point_names:
        rows = [row | {"when": point_names[round(row["x"])]} for row in rows]
        x_tooltip = {"field": "when", "type": "nominal", "title": chart.x_axis.title}
    else:
        x_tooltip = make_tooltip_encoding("x", chart.x_axis)
    label_tooltips = [TEXT_ENCODING | {"title": " "}] if any(row["text"] for row in rows) else []
    tooltips = [*label_tooltips, x_tooltip, make_tooltip_encoding("y", chart.y_axis)]
    layer = make_layer(rows, {"type": "circle", "opacity": 0, "size": 150, "clip": True}, **position, tooltip=tooltips)
    return layer.add_params(alt.selection_interval(name="zoom", bind="scales", zoom=_ZOOM_EVENT))


def _build_interval_chart(chart: IntervalChart, interactive: bool) -> alt.LayerChart:
    label_width = max(estimate_text_width(row.label) for row in chart.rows)
    # Long labels go above their rows, where the full width is available.
    has_labels_above = label_width > _INTERVAL_CHART_PADDING["left"] - 12
    intervals: Rows = []
    labels: Rows = []
    height = 0.0
    for row in chart.rows:
        if has_labels_above:
            for line in wrap_text(row.label, theme.WIDTH - 30):
                labels.append({"top": height + 10, "text": line, "bold": row.is_highlighted})
                height += LINE_HEIGHT
        else:
            labels.append({"top": height + _INTERVAL_ROW_HEIGHT / 2, "text": row.label, "bold": row.is_highlighted})
        intervals.append(
            {
                "x": row.value,
                "low": row.lower_bound,
                "high": row.upper_bound,
                "top": height + _INTERVAL_ROW_HEIGHT / 2,
                "shape": "diamond" if row.is_highlighted else "circle",
                "bold": row.is_highlighted,
                "name": row.label,
            }
        )
        height += _INTERVAL_ROW_HEIGHT

    overall = [{"x": chart.overall_value, "text": chart.overall_label}]
    overall_position = chart.x_axis.normalize_value(chart.overall_value)
    overall_alignment = "left" if overall_position < 0.2 else "right" if overall_position > 0.8 else "center"
    overall_label_mark = {"type": "text", "color": theme.MUTED, "y": -11, "align": overall_alignment}
    track_mark = {"type": "rule", "color": theme.GRID, "strokeWidth": 6, "x": 0, "x2": {"expr": "width"}}
    interval_mark = {"type": "rule", "color": chart.color, "strokeWidth": 2}
    point_mark = {
        "type": "point",
        "filled": True,
        "opacity": 1,
        "color": chart.color,
        "size": {"expr": "datum.bold ? 170 : 60"},
        "shape": {"expr": "datum.shape"},
    }
    label_mark = {"type": "text", "align": "right", "x": -10, "fontWeight": {"expr": "datum.bold ? 'bold' : 'normal'"}}
    if has_labels_above:
        label_mark |= {"align": "left", "x": 2}
    x = make_position_encoding("x", chart.x_axis)
    tooltips = [{"field": "name", "type": "nominal", "title": " "}, make_tooltip_encoding("x", chart.x_axis)]
    layers = [
        make_layer(intervals if has_labels_above else [], track_mark, y=TOP_ENCODING),
        make_layer(overall, {"type": "rule", "color": theme.MUTED, "strokeDash": theme.REFERENCE_DASH}, x=x),
        make_layer(overall, overall_label_mark, x=x, text=TEXT_ENCODING),
        make_layer(intervals, interval_mark, x=x | {"field": "low"}, x2={"field": "high"}, y=TOP_ENCODING),
        make_layer(intervals, point_mark, x=x, y=TOP_ENCODING, **({"tooltip": tooltips} if interactive else {})),
        make_layer(labels, label_mark, y=TOP_ENCODING, text=TEXT_ENCODING),
    ]
    left_padding = 4 if has_labels_above else max(math.ceil(label_width) + 12, 24)
    return combine_layers(layers, _INTERVAL_CHART_PADDING | {"left": left_padding}, height)


def _build_icon_array(chart: IconArray) -> alt.LayerChart:
    icons: Rows = []
    labels: Rows = []
    top = 0.0

    def add_label(text: str, color: str) -> None:
        nonlocal top
        text = truncate_middle(text, theme.WIDTH - _ICON_MARGIN)
        labels.append({"left": _ICON_MARGIN, "top": top + 11, "text": text, "colour": color})
        top += 21

    def add_group(group: IconGroup, color: str, shape: str, is_filled: bool) -> None:
        nonlocal top
        add_label(group.label, color)
        style = {"colour": color, "shape": shape, "fill": color if is_filled else "white"}
        for icon_index in range(group.icon_count):
            row_index, column_index = divmod(icon_index, ICONS_PER_ROW)
            left = _ICON_MARGIN + 6 + column_index * _ICON_SPACING
            icons.append({"left": left, "top": top + 7 + row_index * _ICON_SPACING, **style})
        if group.is_truncated:
            left = _ICON_MARGIN + group.icon_count * _ICON_SPACING
            labels.append({"left": left, "top": top + 5, "text": "…", "colour": color})
        top += math.ceil(group.icon_count / ICONS_PER_ROW) * _ICON_SPACING + 4

    add_group(chart.false_negatives, theme.POSITIVE, "circle", is_filled=False)
    box_top = top + 2
    top += 7
    add_label(chart.box_label, theme.MODEL)
    add_group(chart.true_positives, theme.POSITIVE, "circle", is_filled=True)
    add_group(chart.false_positives, theme.NEGATIVE, "square", is_filled=True)
    box_mark = {"type": "rect", "x": 1, "x2": theme.WIDTH - 1, "y": box_top, "y2": top + 2, "cornerRadius": 8}
    top += 7
    add_group(chart.true_negatives, theme.NEGATIVE, "square", is_filled=False)

    icon_mark = {"type": "point", "opacity": 1, "size": 100, "strokeWidth": 1.6, "shape": {"expr": "datum.shape"}}
    position = {"x": LEFT_ENCODING, "y": TOP_ENCODING}
    layers = [
        make_layer([{}], box_mark | {"fill": theme.MODEL_BACKGROUND, "stroke": theme.MODEL, "strokeWidth": 2}),
        make_layer(icons, icon_mark, **position, stroke=COLOR_ENCODING, fill=FILL_ENCODING),
        make_layer(labels, _LABEL_MARK, **position, text=TEXT_ENCODING, color=COLOR_ENCODING),
    ]
    return combine_layers(layers, dict.fromkeys(("left", "right", "top", "bottom"), 0), top)
