"""The HTML renderer: one self-contained page that makes no network request."""

import json
import re
from dataclasses import dataclass
from functools import cache

from markupsafe import Markup, escape
lazy import vl_convert

from reportgen.document.blocks import Figure
from reportgen.i18n.catalog import TemplateLoader
from reportgen.renderers.content import ReportContent
lazy from reportgen.charts.vega_lite import build_specification

# Inline, because a notice is also added to wiki pages and to pages that have an earlier release's stylesheet.
NOTICE_STYLE = (
    "margin:0 0 20px;padding:10px 14px;border-left:4px solid #a86400;background:#fff7e6;color:#1b2230;font-weight:bold"
)
_NOTICE_ELEMENT = re.compile(rb'<div id="reportgen-notice".*?</div>', re.DOTALL)


@dataclass(frozen=True)
class Link:
    """A hyperlink."""

    text: str
    href: str


@dataclass(frozen=True)
class SiteBar:
    """The navigation bar of a page on a batch site: the text that gives its build date, and links to other pages."""

    build_date_text: str
    links: tuple[Link, ...]


def render_page(content: ReportContent, interactive: bool, site_bar: SiteBar | None = None) -> str:
    """Return `content` as an HTML page. `interactive` embeds Vega for tooltips and zoom."""
    document, assets = content.prepare_document(), content.assets
    return assets.templates.render_template(
        "html/page.html",
        document=document,
        site=site_bar and {"made": site_bar.build_date_text, "links": site_bar.links},
        style=load_stylesheet(assets.templates),
        logo=assets.logo and assets.logo.data_uri,
        svg=lambda figure: Markup(assets.get_svg(figure)),
        spec=_serialize_interactive_chart,
        runtime=_load_vega_runtime() if interactive else None,
    )


def replace_notice(page: bytes, notice: str) -> bytes:
    """Return the HTML `page` with the plain text `notice` at its top, or with no notice if that is empty."""
    page = _NOTICE_ELEMENT.sub(b"", page, count=1)
    if not notice:
        return page
    # A template override may lack any of these tags.
    tags = (
        re.search(pattern, page, re.IGNORECASE)
        for pattern in (rb"<main\b[^>]*>", rb"<body\b[^>]*>", rb"<!doctype[^>]*>")
    )
    offset = next((tag.end() for tag in tags if tag), 0)
    element = f'<div id="reportgen-notice" role="alert" style="{NOTICE_STYLE}">{escape(notice)}</div>'
    return page[:offset] + element.encode() + page[offset:]


def load_stylesheet(templates: TemplateLoader) -> Markup:
    """Return style.css and custom.css from `templates`, without comments or indentation."""
    css = templates.read_text("html/style.css") + templates.read_text("html/custom.css")
    return Markup(re.sub(r"/\*.*?\*/|^\s+", "", css, flags=re.DOTALL | re.MULTILINE).strip())


def _serialize_interactive_chart(figure: Figure) -> str:
    return json.dumps(build_specification(figure.chart, interactive=True), separators=(",", ":"))


@cache
def _load_vega_runtime() -> Markup:
    """Return the vega-embed JavaScript bundle, escaped for an inline script element."""
    script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return Markup(script.replace("</script", r"<\/script").replace("<!--", r"<\x21--"))
