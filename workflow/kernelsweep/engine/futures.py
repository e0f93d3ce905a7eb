"""Helpers for `concurrent.futures.Future`."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from kernelsweep.core.errors import VariantError


def get_outcome[T](future: Future[T]) -> T | VariantError:
    """Wait for `future`, and return its result or its VariantError. Other exceptions are raised."""
    try:
        return future.result()
    except VariantError as error:
        return error


def resolve_future[T](future: Future[T], outcome: T | BaseException) -> None:
    """Set the result or the exception of `future`, unless another thread has resolved it already."""
    with suppress(InvalidStateError):
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def run_in_thread[T](function: Callable[..., T], *args: Any) -> Future[T]:
    """Call `function(*args)` in a daemon thread. A ThreadPoolExecutor would delay the process's exit."""
    future = Future[T]()
    threading.Thread(target=_resolve_with_call, args=(future, function, *args), daemon=True).start()
    return future


def map_future[T, U](source: Future[T], function: Callable[[T], U]) -> Future[U]:
    """Return a future of `function(source.result())`, which runs in the thread that resolves `source`."""
    future = Future[U]()
    source.add_done_callback(lambda done: _resolve_with_call(future, lambda: function(done.result())))
    return future


def _resolve_with_call[T](future: Future[T], function: Callable[..., T], *args: Any) -> None:
    try:
        result = function(*args)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
