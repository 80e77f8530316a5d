"""The output formats, by file extension."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from reportgen.errors import OptionError
lazy from reportgen.renderers.content import ReportContent
lazy from reportgen.renderers.email import render_eml
lazy from reportgen.renderers.html import render_page
lazy from reportgen.renderers.markdown import find_stale_images, render_markdown_files
lazy from reportgen.renderers.pdf import render_pdf, render_png
lazy from reportgen.renderers.powerpoint import render_pptx
lazy from reportgen.renderers.word import render_docx

# @dataclass evaluates field annotations, which would resolve the lazy import. A type alias is evaluated on demand.
type RenderFunction = Callable[[ReportContent, Path], RenderedOutput]


@dataclass(frozen=True)
class RenderedOutput:
    """The `files` to write, in order, and the `stale_files` of an earlier run to delete afterwards."""

    files: Mapping[Path, bytes]
    stale_files: Collection[Path] = ()


@dataclass(frozen=True)
class OutputFormat:
    """A file format. `render_output` takes a report's content and the output path, and writes nothing."""

    render_output: RenderFunction
    has_charts: bool = True


def _make_single_file_format(render_bytes: Callable[[ReportContent], bytes], has_charts: bool = True) -> OutputFormat:
    return OutputFormat(lambda content, path: RenderedOutput({path: render_bytes(content)}), has_charts)


def _render_markdown_output(content: ReportContent, path: Path) -> RenderedOutput:
    files = render_markdown_files(content, path)
    return RenderedOutput(files, find_stale_images(path, files))


# The lambdas defer each lazy import until its format is rendered.
OUTPUT_FORMATS = {
    "html": _make_single_file_format(lambda content: render_page(content, content.settings.interactive).encode()),
    "json": _make_single_file_format(lambda content: content.to_json_text().encode(), has_charts=False),
    "pdf": _make_single_file_format(lambda content: render_pdf(content)),
    "md": OutputFormat(_render_markdown_output),
    "eml": _make_single_file_format(lambda content: render_eml(content)),
    "docx": _make_single_file_format(lambda content: render_docx(content)),
    "pptx": _make_single_file_format(lambda content: render_pptx(content)),
    "png": _make_single_file_format(lambda content: render_png(content)),
}
_EXTENSION_ALIASES = {"htm": "html"}


def get_output_format(path: Path) -> OutputFormat:
    """Return the format for the extension of `path`, or raise OptionError if it is not supported."""
    extension = path.suffix.lower().removeprefix(".")
    extension = _EXTENSION_ALIASES.get(extension, extension)
    if extension not in OUTPUT_FORMATS:
        raise OptionError(
            f"Cannot infer the format of {path} (-o). Use one of these extensions: .{', .'.join(OUTPUT_FORMATS)}."
        )
    return OUTPUT_FORMATS[extension]
