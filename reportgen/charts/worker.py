"""A worker process: its message protocol, its main loop, and the chart functions that it runs."""

import gc
import io
import os
import pickle
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO, Literal, NamedTuple
lazy from xml.etree import ElementTree

lazy import vl_convert

from reportgen.charts import theme
lazy from reportgen.charts.chart_types import Chart
lazy from reportgen.charts.vega_lite import build_specification

if sys.platform == "win32":
    import msvcrt
# Altair compiles a chart to Vega-Lite in one worker. vl-convert and Typst render in the other.
type WorkerRole = Literal["compiler", "renderer"]

_ENCODING = {name: {"field": name, "type": "quantitative"} for name in "xy"}
_WARM_UP_SPEC = {
    "data": {"values": [{"x": step, "y": step} for step in range(30)]},
    "layer": [{"mark": mark, "encoding": _ENCODING} for mark in ("line", "point")],
}
_MAX_WARM_UP_RENDERS = 8

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_UNUSED_ATTRIBUTES = (
    "class",
    "role",
    "aria-hidden",
    "aria-label",
    "aria-roledescription",
    "pointer-events",
    "font-family",
    "version",
)
_DEFAULT_ATTRIBUTES = {
    "opacity": "1",
    "transform": "translate(0,0)",
    "stroke-dasharray": "1,0",
    "font-weight": "normal",
}
_LONG_DECIMAL = re.compile(r"(\.\d\d)\d+(?![\de])")


class Request(NamedTuple):
    """A call of the module-level `function` with `arguments`."""

    request_id: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Response(NamedTuple):
    """The `result` of the request with `request_id`, or the `error` that it raised."""

    request_id: int
    result: Any
    error: BaseException | None = None


def write_message(pipe: io.FileIO, message: Request | Response) -> None:
    """Write `message` unbuffered, so that a forked child inherits no bytes that it could flush into `pipe`."""
    remaining = memoryview(pickle.dumps(message))
    while remaining:
        remaining = remaining[pipe.write(remaining) :]


def make_picklable(error: BaseException) -> BaseException:
    """Return `error` with its traceback as a note, or a RuntimeError with both if it cannot be unpickled."""
    note = "In the worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def export_descriptor(descriptor: int) -> int:
    """Return the number by which a child process that inherits `descriptor` refers to it."""
    if sys.platform == "win32":
        handle = msvcrt.get_osfhandle(descriptor)
        os.set_handle_inheritable(handle, True)
        return handle
    return descriptor


def import_descriptor(handle: int) -> int:
    """Return a file descriptor for a `handle` from `export_descriptor` in the parent process."""
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(handle, 0)
    return handle


def compile_chart(chart: Chart) -> dict[str, Any]:
    """Return the Vega-Lite specification of `chart`."""
    return build_specification(chart)


def render_svg(spec: dict[str, Any]) -> str:
    """Return the minified SVG for the Vega-Lite specification `spec`."""
    return _minify_svg(vl_convert.vegalite_to_svg(spec))


def _minify_svg(svg: str) -> str:
    """Return Vega's `svg` with only its visible content. The result has no ids, so it is deterministic."""
    root = ElementTree.fromstring(svg)
    _prune_element(root)
    root.attrib |= {"xmlns": _SVG_NAMESPACE, "font-family": theme.FONT}
    return ElementTree.tostring(root, encoding="unicode").replace(" />", "/>")


def _prune_element(element: ElementTree.Element) -> None:
    """Remove unused attributes, invisible children and redundant groups from `element`, recursively."""
    element.tag = element.tag.removeprefix(f"{{{_SVG_NAMESPACE}}}")
    element.attrib = {
        name: _LONG_DECIMAL.sub(r"\1", value)
        for name, value in element.attrib.items()
        if name not in _UNUSED_ATTRIBUTES and _DEFAULT_ATTRIBUTES.get(name) != value
    }
    visible_children = []
    for child in element:
        is_invisible_frame = child.get("class") in ("background", "foreground") and not child.get("stroke")
        if is_invisible_frame or child.get("opacity") == "0":
            continue
        _prune_element(child)
        is_redundant_group = child.tag == "g" and not (child.attrib and len(child))
        visible_children += list(child) if is_redundant_group else [child]
    element[:] = visible_children


def serve_requests(role: WorkerRole, request_handle: int, response_handle: int) -> None:
    """Answer requests until the parent process closes the pipe `request_handle`."""
    # The parent handles Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        # On two cores, the parent should have one to itself.
        os.nice(4)
    _load_libraries(role)
    requests: SimpleQueue[Request] = SimpleQueue()
    Thread(
        target=_read_requests, args=[os.fdopen(import_descriptor(request_handle), "rb"), requests], daemon=True
    ).start()
    # V8's JIT makes rendering a third faster after a few charts, so idle time goes into warming it up.
    for _ in range(_MAX_WARM_UP_RENDERS if role == "renderer" else 0):
        time.sleep(0.001)
        if requests.empty():
            render_svg(_WARM_UP_SPEC)
    with suppress(BrokenPipeError), os.fdopen(import_descriptor(response_handle), "wb", buffering=0) as response_pipe:
        while True:
            write_message(response_pipe, _execute_request(requests.get()))
    os._exit(0)


def _load_libraries(role: WorkerRole) -> None:
    """Pay the start-up cost of `role` while the parent is still reading its input."""
    if role == "renderer":
        render_svg(_WARM_UP_SPEC)
    else:
        gc.disable()
        import_module("reportgen.charts.vega_lite")
        gc.freeze()
        gc.enable()


def _execute_request(request: Request) -> Response:
    try:
        return Response(request.request_id, request.function(*request.arguments))
    except Exception as error:
        return Response(request.request_id, None, make_picklable(error))


def _read_requests(pipe: BinaryIO, requests: SimpleQueue[Request]) -> None:
    try:
        while True:
            requests.put(pickle.load(pipe))
    except EOFError:
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
        os._exit(1)
