"""The two worker processes that compile and render charts for every report of a program.

They are plain subprocesses, so a caller needs no `__main__` guard and may itself be a daemonic process, as Celery's
and multiprocessing's pool workers are. loky and multiprocessing refuse to start a child from one.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from threading import Lock
from typing import Any, cast

from reportgen.charts.worker import (
    Request,
    Response,
    WorkerRole,
    compile_chart,
    export_descriptor,
    render_svg,
    write_message,
)
from reportgen.concurrency import run_in_background
from reportgen.errors import WriteError
lazy from reportgen.charts.chart_types import Chart


class _Connection:
    """One running worker process and its two private pipes. Its standard output and error go to a log file."""

    def __init__(self, role: WorkerRole) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the connection)
        (request_read, request_write), (response_read, response_write) = os.pipe(), os.pipe()
        self._request_pipe = os.fdopen(request_write, "wb", buffering=0)
        self._response_pipe = os.fdopen(response_read, "rb")
        try:
            self._process = self._spawn_process(
                role, export_descriptor(request_read), export_descriptor(response_write)
            )
        finally:
            os.close(request_read)
            os.close(response_write)

    def _spawn_process(self, role: WorkerRole, *handles: int) -> subprocess.Popen[bytes]:
        inheritance: dict[str, Any] = {"pass_fds": handles}
        if sys.platform == "win32":
            inheritance = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})}
        script = f"from reportgen.charts.worker import serve_requests; serve_requests({role!r}, *{handles})"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            **inheritance,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_request(self, request: Request) -> Response:
        """Return the response to `request`. After any exception, the connection must not be used again."""
        try:
            write_message(self._request_pipe, request)
            response: Response = pickle.load(self._response_pipe)
        # Not OSError: the TimeoutError of a caller's signal handler is one, and must reach the caller.
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            raise WriteError(f"The chart worker process exited: {self._read_last_log_line()}") from None
        if response.request_id != request.request_id:
            raise WriteError(f"The chart worker answered request {response.request_id}, not {request.request_id}.")
        return response

    def _read_last_log_line(self) -> str:
        self.kill_process()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"exit status {self._process.returncode}"

    def kill_process(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill_process()
        for file in (self._request_pipe, self._response_pipe, self._log):
            with suppress(OSError):
                file.close()


class Worker:
    """Runs functions in a worker process, one call at a time. The process is replaced after an unfinished call."""

    def __init__(self, role: WorkerRole) -> None:
        self._role, self._lock, self._request_ids = role, Lock(), count()
        self._connection: _Connection | None = None
        # False from the start of a request until its whole response is read, so no exception can leave it True.
        self._is_idle = False
        self._is_shut_down = False

    def start_process(self) -> None:
        """Start the process unless it is running or starting. This never waits for another thread's call."""
        if self._connection is None:
            with self._lock:
                self._get_connection()

    def call_function[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)` from the worker process, or raise its exception and traceback."""
        with self._lock:
            connection = self._get_connection()
            self._is_idle = False
            try:
                response = connection.send_request(Request(next(self._request_ids), function, arguments))
            except BaseException:
                connection.kill_process()
                raise
            self._is_idle = True
        if response.error:
            raise response.error
        return cast(T, response.result)

    def _get_connection(self) -> _Connection:
        if self._is_shut_down:
            raise WriteError("Charts cannot be rendered, because the interpreter is shutting down.")
        if self._connection is None or not (self._is_idle and self._connection.is_alive):
            if self._connection:
                self._connection.close()
            self._connection = _Connection(self._role)
            self._is_idle = True
        return self._connection

    def shut_down(self) -> None:
        self._is_shut_down = True
        if self._connection:
            self._connection.close()


class WorkerPool:
    """A worker for Altair, and one for vl-convert and Typst. Each is slow to start, and vl-convert holds the GIL."""

    def __init__(self) -> None:
        self.renderer, self.compiler = Worker("renderer"), Worker("compiler")

    def submit_chart(self, chart: Chart) -> Future[str]:
        """Start rendering `chart`, and return the future of its SVG."""
        return run_in_background(self._render_chart, chart)

    def _render_chart(self, chart: Chart) -> str:
        try:
            return self.renderer.call_function(render_svg, self.compiler.call_function(compile_chart, chart))
        except WriteError:
            raise
        except Exception as error:
            raise WriteError(f"A chart could not be rendered: {type(error).__name__}: {error}") from error


# By process id, because a forked child must not use its parent's pipes or locks.
_POOLS: dict[int, WorkerPool] = {}


def get_worker_pool() -> WorkerPool:
    """Return this process's pool, and start its workers on the first call."""
    # setdefault is atomic, so concurrent threads get one pool.
    pool = _POOLS.setdefault(os.getpid(), WorkerPool())
    pool.renderer.start_process()
    pool.compiler.start_process()
    return pool


@atexit.register
def _shut_down_pool() -> None:
    if pool := _POOLS.get(os.getpid()):
        pool.renderer.shut_down()
        pool.compiler.shut_down()
