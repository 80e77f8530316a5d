"""Calls to the Typst compiler. They run in the renderer process, because Typst's threads do not survive a fork."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

lazy import typst

MAX_REPORTED_GLYPHS = 8
_PIXELS_PER_INCH = 200
# Compiled in PDF/UA mode, where a missing glyph is an error.
_GLYPH_PROBE_SOURCE = b'#set document(title: "probe")\n#json(bytes(sys.inputs.text))'


class CompileFailure(NamedTuple):
    """A Typst error `message`, with the template's `line_number` if it is known."""

    message: str
    line_number: str | None


@cache
def _load_fonts() -> Any:
    return typst.Fonts()


def compile_template(template_path: Path, inputs: dict[str, str]) -> bytes | CompileFailure:
    """Compile `template_path` with `inputs` to the format `inputs["kind"]`, which is "pdf" or "png"."""
    try:
        output_format: Any = inputs["kind"]
        output = typst.compile(
            template_path, sys_inputs=inputs, font_paths=_load_fonts(), format=output_format, ppi=_PIXELS_PER_INCH
        )
        return bytes(output[0] if isinstance(output, list) else output)
    except typst.TypstError as error:
        location = re.search(rf"{re.escape(template_path.name)}:(\d+)", error.diagnostic)
        return CompileFailure(error.message, location[1] if location else None)
    except RuntimeError as error:
        return CompileFailure(str(error), None)


def find_missing_glyphs(characters: list[str]) -> list[str]:
    """Return the `characters` that no installed font covers, by bisection, stopping after MAX_REPORTED_GLYPHS."""
    try:
        inputs = {"text": json.dumps(" ".join(characters))}
        typst.compile(_GLYPH_PROBE_SOURCE, sys_inputs=inputs, font_paths=_load_fonts(), pdf_standards="ua-1")
    except typst.TypstError:
        if len(characters) == 1:
            return characters
        midpoint = len(characters) // 2
        missing = find_missing_glyphs(characters[:midpoint])
        return missing if len(missing) >= MAX_REPORTED_GLYPHS else missing + find_missing_glyphs(characters[midpoint:])
    return []
