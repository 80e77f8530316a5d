"""The Markdown renderer, for GitHub and GitLab. Charts are PNG files in a directory next to the page."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from reportgen.renderers.content import ReportContent, make_image_filename

_MARKUP_CHARACTERS = re.compile(r"[\\`*_{}\[\]|~$]|^[-+=]")
_ORDERED_LIST_MARKER = re.compile(r"^(\d+)([.)])")
# Prefixes of mentions, issue references, autolinks and emoji. A word joiner after them disables each.
_AUTOLINK_PREFIXES = re.compile(r"([@#!%:&]|\bwww)(?=[\w/.\"+-])")


def render_markdown_files(content: ReportContent, page_path: Path) -> dict[Path, bytes]:
    """Return the files for `content` by path. `page_path` is last, so that its images are written before it."""
    document, assets = content.prepare_document(), content.assets
    files: dict[Path, bytes] = {}

    def add_image(image: bytes, image_format: str = "png") -> str:
        """Add `image` to the output, and return its relative URL."""
        path = _get_image_directory(page_path) / make_image_filename(image, image_format)
        files[path] = image
        return quote(path.relative_to(page_path.parent).as_posix())

    image_urls = {figure.name: add_image(assets.get_png(figure)) for figure in document.figures}
    assets.check_png_glyphs(document.figures)
    logo_url = assets.logo and add_image(assets.logo.data, assets.logo.image_format)
    text = assets.templates.render_template(
        "markdown/page.md", document=document, md=_escape_markdown, images=image_urls, logo=logo_url
    )
    return files | {page_path: re.sub(r"\n{3,}", "\n\n", text).encode()}


def find_stale_images(page_path: Path, current_paths: Iterable[Path]) -> list[Path]:
    """Return the images that an earlier run generated for `page_path` and that are not in `current_paths`."""
    candidates = set(_get_image_directory(page_path).glob("reportgen-*")) - set(current_paths)
    return [path for path in candidates if _is_generated_image(path)]


def _get_image_directory(page_path: Path) -> Path:
    return page_path.with_name(f"{page_path.stem}-images")


def _is_generated_image(path: Path) -> bool:
    """Return whether the name of `path` matches the hash of its content, as that of an unedited chart does."""
    return path.is_file() and path.name == make_image_filename(path.read_bytes(), path.suffix[1:])


def _escape_markdown(text: str) -> str:
    text = _MARKUP_CHARACTERS.sub(r"\\\g<0>", text)
    text = _ORDERED_LIST_MARKER.sub(r"\1\\\2", text)
    text = _AUTOLINK_PREFIXES.sub("\\1\u2060", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("#", r"\#")
