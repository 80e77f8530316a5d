"""Running a function in a background thread."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any


def run_in_background[T](function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Call `function` with `arguments` in a daemon thread, and return its future.

    Unlike an executor, this works after the main thread has exited, and never delays Ctrl-C.
    """
    future: Future[T] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=resolve_future, daemon=True).start()
    return future
