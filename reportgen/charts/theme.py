"""Colors, fonts and sizes shared by all charts. Line and text colors have a contrast of 4.5:1 or more on white."""

POSITIVE = "#c3322b"
NEGATIVE = "#2a68ad"
MODEL = "#6b3fa0"
MODEL_BACKGROUND = "#f3eefa"
# Only for cell backgrounds under dark text.
MISCLASSIFICATION = "#e08a00"
TEXT = "#1b2230"
MUTED = "#545e6e"
GRID = "#e3e6eb"
# For multiple models or classes. Excludes POSITIVE and NEGATIVE, which have a fixed meaning.
SERIES = (MODEL, "#0b7a6e", "#9a5b00", TEXT, "#a8307f")
DASHES = ((1, 0), (7, 3), (2, 2))
REFERENCE_DASH = (4, 4)

# On a 320 px screen a chart is scaled to 292 px, which leaves 13 px text at 11 px.
WIDTH = 340
FONT_SIZE = 13
FONT = "Arial, Helvetica, Liberation Sans, DejaVu Sans, sans-serif"

VEGA_CONFIG = {
    "font": FONT,
    "aria": False,
    "background": "white",
    "view": {"stroke": None},
    "text": {"fontSize": FONT_SIZE, "color": TEXT, "baseline": "middle"},
    "axis": {
        **dict.fromkeys(("labelFontSize", "titleFontSize"), FONT_SIZE),
        **dict.fromkeys(("labelColor", "titleColor"), MUTED),
        "titleFontWeight": "normal",
        "gridColor": GRID,
        "domain": False,
        "ticks": False,
        # Disabling the limit saves Vega one measurement per label.
        "labelLimit": 0,
        "labelPadding": 6,
        "labelSeparation": 6,
        "titlePadding": 8,
    },
}
