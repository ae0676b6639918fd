"""Watching the wait for a batch. A late batch is logged, and at the deadline its workers are ended."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wavefeed.errors import printable

_log = logging.getLogger("wavefeed")
_LATE_SECONDS = 30.0
_POLL_SECONDS = 0.5
_IDLE_POLLS = 4


@dataclass
class Wait:
    """One wait for one batch."""

    describe: Callable[[], str]
    """A function that says which rows are due, and what is being done. It is called from another thread."""
    give_up: Callable[[], None]
    began: float
    next_log: float
    deadline_report: str | None = None
    """The result of `describe` at the deadline, or None before it."""


class Watchdog:
    """A thread that times each wait, because the waiting thread may be stuck in a read.

    The thread ends soon after the last batch.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._wait: Wait | None = None
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    @contextmanager
    def waiting(self, describe: Callable[[], str], give_up: Callable[[], None]) -> Iterator[Wait]:
        self._wait = Wait(describe, give_up, time.monotonic(), min(_LATE_SECONDS, self.deadline / 2))
        if self._thread is None or not self._thread.is_alive():
            self._closing.clear()
            self._thread = threading.Thread(target=self._watch, name="wavefeed-watch", daemon=True)
            self._thread.start()
        try:
            yield self._wait
        finally:
            self._wait = None

    def close(self) -> None:
        """End the thread now, unless a batch is being waited for."""
        thread = self._thread
        if thread is not None and self._wait is None:
            self._closing.set()
            thread.join()

    def __reduce__(self) -> tuple[object, ...]:
        return Watchdog, (self.deadline,)

    def _watch(self) -> None:
        idle = 0
        while not self._closing.wait(_POLL_SECONDS):
            idle = 0 if self._poll() else idle + 1
            if idle >= _IDLE_POLLS:
                self._thread = None  # first, so that a wait which begins just now starts a new thread
                if self._wait is None or self._thread is not None:
                    return
                self._thread = threading.current_thread()

    def _poll(self) -> bool:
        """Report the current wait if it is late, and return whether there is one."""
        wait = self._wait
        if wait is None:
            return False
        seconds = time.monotonic() - wait.began
        if seconds >= self.deadline and wait.deadline_report is None:
            wait.deadline_report = printable(wait.describe())
            _log.error("A batch has not come within deadline=%g s. %s", self.deadline, wait.deadline_report)
            wait.give_up()
        elif seconds >= wait.next_log:
            wait.next_log = 2 * seconds
            _log.warning("A batch has not come in %.0f s. %s", seconds, printable(wait.describe()))
        return True
