"""Ending a helper thread's waits once nobody wants its result, or the program is ending."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from wavefeed.errors import RunError

_Result = TypeVar("_Result")
_signals = ContextVar[tuple[Future[None], ...]]("signals", default=())
_program_end = Future[None]()
# Python joins a pool's threads before it calls `atexit`. This hook is the only one that runs earlier.
threading._register_atexit(_program_end.set_result, None)  # type: ignore[attr-defined]


class Abandoned(RunError):
    """The error that ends a thread's wait when nobody wants its result."""


class Jobs:
    """Jobs in the threads of a pool, which are abandoned together."""

    def __init__(self) -> None:
        self._end = Future[None]()

    def submit(self, pool: ThreadPoolExecutor, job: Callable[[], _Result]) -> Future[_Result]:
        signals = (_program_end, self._end, *_signals.get())

        def run() -> _Result:
            _signals.set(signals)
            pause(0)
            return job()

        return pool.submit(run)

    def abandon(self) -> None:
        with suppress(InvalidStateError):
            self._end.set_result(None)


def result_of(future: Future[_Result], seconds: float) -> _Result:
    """Return a future's result. Raise `TimeoutError` after `seconds`, or `Abandoned` if nobody wants this job."""
    _wait(seconds, future)
    return future.result(0)


def pause(seconds: float) -> None:
    """Sleep, but raise `Abandoned` as soon as this thread's job is abandoned."""
    _wait(seconds, Future[None]())


def _wait(seconds: float, future: Future[Any]) -> None:
    signals = _signals.get()
    if seconds:
        wait([future, *signals], seconds, FIRST_COMPLETED)
    if any(signal.done() for signal in signals):
        raise Abandoned("this request is no longer needed.")
