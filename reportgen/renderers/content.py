"""The input of every renderer and delivery channel: a report's content, rendered charts and logo."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

lazy import vl_convert

from reportgen.charts.worker_pool import get_worker_pool
from reportgen.document.blocks import Document, Figure
from reportgen.document.builder import build_document, build_result_text, describe_verdict
from reportgen.document.context import Layout, RecommendationText, ReportContext
from reportgen.document.recommendation import describe_recommendation
from reportgen.errors import OptionError, format_list
from reportgen.i18n.formatter import MessageFormatter
from reportgen.recommendation.result import Analysis
from reportgen.renderers.typst_compiler import MAX_REPORTED_GLYPHS, find_missing_glyphs
from reportgen.serialization import serialize_analysis
from reportgen.settings import Settings
from reportgen.tasks.definition import TaskDefinition

MAX_LOGO_BYTES = 100_000
_DEFAULT_PNG_SCALE = 2
_PNG_SIGNATURE = b"\x89PNG"
_JPEG_SIGNATURE = b"\xff\xd8"
# Latin, Greek, Cyrillic and punctuation, which the fonts bundled with Typst and vl-convert cover.
_BUNDLED_GLYPHS = re.compile("[\0-\u017f\u0384-\u03ce\u0400-\u045f\u2010-\u2026\u20ac\u2212\u200b-\u200f\ufe0f]+")


class ReportContent:
    """An `analysis` with its text and assets. The Document is built on first use, since JSON does not need it."""

    def __init__(self, analysis: Analysis, task: TaskDefinition, logo: Logo | None) -> None:
        self.analysis = analysis
        self.settings: Settings = analysis.settings
        self.layout: Layout[Any] = task.select_layout(analysis.evaluation)
        self.context: ReportContext = self.layout.create_context(analysis)
        self.assets = Assets(self.context.messages, logo)
        self._task = task
        self._document: Document | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the layout, which may hold closures, or the assets, which hold futures."""
        return ReportContent, (self.analysis, self._task, self.assets.logo), {"_document": self._document}

    @property
    def verdict(self) -> str:
        """The report's headline."""
        return describe_verdict(self.context, self.layout)

    @cached_property
    def recommendation_text(self) -> RecommendationText:
        """The title and text of the recommendation."""
        return describe_recommendation(self.context, self.layout)

    @property
    def document(self) -> Document:
        """The Document. Reading it starts no process and renders no chart."""
        if self._document is None:
            self._document = build_document(self.context, self.layout)
        return self._document

    def prepare_document(self) -> Document:
        """Return the Document, and start rendering each of its figures as early as possible."""
        if self._document is None:
            self._document = build_document(self.context, self.layout, on_figure=self.assets.submit_figure)
        else:
            for figure in self._document.figures:
                self.assets.submit_figure(figure)
        return self._document

    def to_json_result(self) -> dict[str, Any]:
        """Return the JSON result as a dictionary."""
        return serialize_analysis(
            self.analysis, build_result_text(self.context, self.layout), self._task.serialize_detail
        )

    def to_json_text(self) -> str:
        """Return the JSON result as one line of strict JSON."""
        return json.dumps(self.to_json_result(), allow_nan=False) + "\n"


class Assets:
    """A report's logo, templates and rendered charts. Charts are cached, so all formats share one rendering."""

    def __init__(self, messages: MessageFormatter, logo: Logo | None) -> None:
        self.messages = messages
        self.templates = messages.templates
        self.logo = logo
        # The caller of a renderer emits and clears these.
        self.warnings: list[str] = []
        self._svg_futures: dict[tuple[int, str], Future[str]] = {}
        self._png_cache: dict[tuple[str, int], bytes] = {}

    def submit_figure(self, figure: Figure) -> Future[str]:
        """Start rendering `figure` unless it was already submitted, and return the future of its SVG."""
        # The key includes the process id, because a forked child cannot wait for its parent's threads.
        key = os.getpid(), figure.name
        if key not in self._svg_futures:
            self._svg_futures[key] = get_worker_pool().submit_chart(figure.chart)
        return self._svg_futures[key]

    def get_svg(self, figure: Figure) -> str:
        """Return `figure` as SVG, blocking until it is rendered."""
        return self.submit_figure(figure).result()

    def get_png(self, figure: Figure, scale: int = _DEFAULT_PNG_SCALE) -> bytes:
        """Return `figure` as a PNG with `scale` pixels per SVG unit."""
        key = figure.name, scale
        if key not in self._png_cache:
            self._png_cache[key] = vl_convert.svg_to_png(self.get_svg(figure), scale=scale)
        return self._png_cache[key]

    def check_glyphs(self, text: str, output_description: str) -> None:
        """Add a warning about `output_description` if `text` has characters that no installed font covers."""
        characters = sorted(set(_BUNDLED_GLYPHS.sub("", text)))
        if characters and (missing := get_worker_pool().renderer.call_function(find_missing_glyphs, characters)):
            letters = format_list(missing, MAX_REPORTED_GLYPHS)
            self.warnings.append(
                self.messages.format("common.missing_glyphs", letters=letters, where=output_description)
            )

    def check_png_glyphs(self, figures: Iterable[Figure]) -> None:
        """Add a warning if the PNG images of `figures` have characters that no installed font covers."""
        self.check_glyphs("".join(map(self.get_svg, figures)), "the PNG charts")


@dataclass(frozen=True)
class Logo:
    """The --logo image. `image_format` is "png" or "jpeg"."""

    data: bytes
    image_format: str

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the logo at `path`. SVG is converted to PNG, which all channels display and which holds no script."""
        try:
            with path.open("rb") as file:
                data = file.read(MAX_LOGO_BYTES + 1)
        except OSError as error:
            raise OptionError(f"--logo: could not read {path}: {error.strerror}.") from None
        if len(data) > MAX_LOGO_BYTES:
            raise OptionError(
                f"--logo: {path} is over {MAX_LOGO_BYTES // 1000} kB. Resize it: it is displayed 44 px high."
            )
        if data.startswith(_PNG_SIGNATURE):
            return cls(data, "png")
        if data.startswith(_JPEG_SIGNATURE):
            return cls(data, "jpeg")
        try:
            return cls(vl_convert.svg_to_png(data.decode("utf-8-sig"), scale=_DEFAULT_PNG_SCALE), "png")
        except ValueError, RuntimeError:
            raise OptionError(f"--logo: {path} is not a PNG, JPEG or SVG image.") from None

    @property
    def data_uri(self) -> str:
        """The image as a base64 `data:` URI."""
        return f"data:image/{self.image_format};base64,{base64.b64encode(self.data).decode()}"


def make_image_filename(image: bytes, image_format: str) -> str:
    """Return a content-addressed file name for `image`, with `image_format` as its extension."""
    return f"reportgen-{hashlib.sha256(image).hexdigest()[:12]}.{image_format}"
