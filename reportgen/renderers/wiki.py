"""The wiki renderers. A report is a fragment of a page between two markers, the first of which holds its digest."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from html import escape
from typing import override

from reportgen.renderers.content import ReportContent, make_image_filename
from reportgen.renderers.html import NOTICE_STYLE

# Every character that MediaWiki could parse as markup, a magic link or a signature.
_WIKITEXT_SYNTAX = re.compile(r"""[!"#&'*+/:;<=>@\[\\\]_{|}~-]|(?<=ISBN|PMID) |(?<=RFC) """)
_ANCHOR_MACRO = '<ac:structured-macro ac:name="anchor"><ac:parameter ac:name="">{}</ac:parameter></ac:structured-macro>'
# The group is "/" for a closing tag, and "" for an opening tag.
_PARAGRAPH_TAG = re.compile(r"<(/?)p(?: [^>]*)?(?<!/)>")
# No figure has this name.
_LOGO_KEY = ""


@dataclass(frozen=True)
class WikiFragment:
    """A report as wiki markup, with its `images` by file name. `digest` changes only if the report does."""

    text: str
    digest: str
    images: dict[str, bytes]


class WikiRenderer(ABC):
    """Renders a report in one wiki's markup, and merges it into a page."""

    template_name: str
    start_marker: re.Pattern[str]
    end_marker: re.Pattern[str]
    notice_start_marker: re.Pattern[str]
    notice_end_marker: re.Pattern[str]

    def render_fragment(self, content: ReportContent) -> WikiFragment:
        """Return `content` as markup, without the markers."""
        document, assets = content.prepare_document(), content.assets
        images = {figure.name: (assets.get_png(figure), "png") for figure in document.figures}
        if assets.logo:
            images[_LOGO_KEY] = assets.logo.data, assets.logo.image_format
        filenames = {key: make_image_filename(image, image_format) for key, (image, image_format) in images.items()}
        assets.check_png_glyphs(document.figures)
        variables = {
            "images": filenames,
            "logo": filenames.get(_LOGO_KEY),
            "wiki": _escape_wikitext,
            "notice": assets.messages.format("common.wiki_notice"),
        }
        # The digest excludes the footer, which holds the current date.
        text, undated_text = (
            assets.templates.render_template(self.template_name, document=variant, **variables).strip()
            for variant in (document, replace(document, footer=""))
        )
        digest = hashlib.sha256(undated_text.encode()).hexdigest()[:16]
        return WikiFragment(text, digest, {filenames[key]: image for key, (image, _) in images.items()})

    def extract_digest(self, page_text: str) -> str | None:
        """Return the digest in `page_text`, or None unless it has each marker exactly once and in order."""
        starts, ends = list(self.start_marker.finditer(page_text)), list(self.end_marker.finditer(page_text))
        return starts[0][1] if len(starts) == len(ends) == 1 and starts[0].end() <= ends[0].start() else None

    def merge_fragment(self, fragment: WikiFragment, page_text: str = "") -> str:
        """Return `page_text` with `fragment` between its markers, or a new page if it has no markers."""
        start, end = self.start_marker.search(page_text), self.end_marker.search(page_text)
        if start and end:
            return self._join_page(page_text[: start.start()], fragment, page_text[end.end() :])
        return self._join_page("", fragment, "")

    def replace_notice(self, page_text: str, notice: str) -> str:
        """Return `page_text` with the plain text `notice` above its report, or with no notice if that is empty."""
        digest = hashlib.sha256(notice.encode()).hexdigest()[:16]
        start, end = self.notice_start_marker.search(page_text), self.notice_end_marker.search(page_text)
        if start and end and start.end() <= end.start():
            if start[1] == digest:
                return page_text
            page_text = page_text[: start.start()] + page_text[end.end() :]
        marker = self.start_marker.search(page_text)
        if not (notice and marker):
            return page_text
        return page_text[: marker.end()] + self._render_notice(notice, digest) + page_text[marker.end() :]

    @abstractmethod
    def _render_notice(self, notice: str, digest: str) -> str:
        """Return `notice` as markup between the notice markers, the first of which holds `digest`."""

    @abstractmethod
    def _join_page(self, prefix: str, fragment: WikiFragment, suffix: str) -> str:
        """Return `prefix`, then `fragment` between new markers, then `suffix`."""


class MediaWikiRenderer(WikiRenderer):
    """Renders wikitext. The markers are HTML comments."""

    template_name = "wiki/mediawiki.txt"
    start_marker = re.compile(r"<!-- reportgen-start-(\w+) -->")
    end_marker = re.compile("<!-- reportgen-end -->")
    notice_start_marker = re.compile(r"<!-- reportgen-notice-start-(\w+) -->")
    notice_end_marker = re.compile("<!-- reportgen-notice-end -->")

    @override
    def _render_notice(self, notice: str, digest: str) -> str:
        box = f'<div style="{NOTICE_STYLE}">{_escape_wikitext(notice)}</div>'
        return f"<!-- reportgen-notice-start-{digest} -->{box}<!-- reportgen-notice-end -->"

    @override
    def _join_page(self, prefix: str, fragment: WikiFragment, suffix: str) -> str:
        return f"{prefix}<!-- reportgen-start-{fragment.digest} -->\n{fragment.text}\n<!-- reportgen-end -->{suffix}"


def _compile_anchor_pattern(name_pattern: str) -> re.Pattern[str]:
    """Return a pattern for an anchor macro named `name_pattern`, with any attributes that Confluence has added."""
    filler = "(?:(?!</ac:structured-macro>).)*?"
    return re.compile(
        rf'<ac:structured-macro[^>]* ac:name="anchor"[^>]*>{filler}>{name_pattern}<{filler}</ac:structured-macro>',
        re.DOTALL,
    )


class ConfluenceRenderer(WikiRenderer):
    """Renders Confluence's XHTML storage format. Confluence strips comments, so the markers are anchor macros."""

    template_name = "wiki/confluence.xml"
    start_marker = _compile_anchor_pattern(r"reportgen-start-(\w+)")
    end_marker = _compile_anchor_pattern("reportgen-end")
    notice_start_marker = _compile_anchor_pattern(r"reportgen-notice-start-(\w+)")
    notice_end_marker = _compile_anchor_pattern("reportgen-notice-end")

    @override
    def _render_notice(self, notice: str, digest: str) -> str:
        # The markup is inline, because the start marker is inside a paragraph.
        start_anchor = _ANCHOR_MACRO.format(f"reportgen-notice-start-{digest}")
        return f"{start_anchor}<strong>⚠ {escape(notice)}</strong>{_ANCHOR_MACRO.format('reportgen-notice-end')}"

    @override
    def _join_page(self, prefix: str, fragment: WikiFragment, suffix: str) -> str:
        start_anchor = _ANCHOR_MACRO.format(f"reportgen-start-{fragment.digest}")
        end_anchor = _ANCHOR_MACRO.format("reportgen-end")
        # Confluence's editor keeps each anchor inside a paragraph, which may also hold a user's text.
        prefix_opens_paragraph = _PARAGRAPH_TAG.findall(prefix)[-1:] == [""]
        suffix_closes_paragraph = _PARAGRAPH_TAG.findall(suffix)[:1] == ["/"]
        opening_tag = "" if prefix_opens_paragraph else "<p>"
        closing_tag = "" if suffix_closes_paragraph else "</p>"
        return f"{prefix}{opening_tag}{start_anchor}</p>{fragment.text}<p>{end_anchor}{closing_tag}{suffix}"


def _escape_wikitext(text: str) -> str:
    return _WIKITEXT_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", text)
