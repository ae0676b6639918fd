"""Watching the wait for a batch: a late one is logged, and past the deadline its workers are ended."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wavefeed.errors import fit_to_show

_log = logging.getLogger("wavefeed")
_LATE_SECONDS = 30.0
_SECONDS_BETWEEN_LOOKS = 0.5
_IDLE_LOOKS = 4


@dataclass
class Wait:
    """One wait for one batch."""

    describe: Callable[[], str]
    """Says which rows are due, and what is being done. It is called from another thread."""
    give_up: Callable[[], None]
    began: float
    next_log: float
    last_words: str | None = None
    """What `describe` gave at the deadline, once that has passed."""


class Watch:
    """A thread looks on, as the one that waits may be stuck in a read. It ends soon after the last batch."""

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
            self._thread = threading.Thread(target=self._look_on, name="wavefeed-watch", daemon=True)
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
        return Watch, (self.deadline,)

    def _look_on(self) -> None:
        idle = 0
        while not self._closing.wait(_SECONDS_BETWEEN_LOOKS):
            idle = 0 if self._look() else idle + 1
            if idle >= _IDLE_LOOKS:
                self._thread = None  # first, so that a wait which begins just now starts another
                if self._wait is None or self._thread is not None:
                    return
                self._thread = threading.current_thread()

    def _look(self) -> bool:
        """Whether a batch is being waited for."""
        wait = self._wait
        if wait is None:
            return False
        seconds = time.monotonic() - wait.began
        if seconds >= self.deadline and wait.last_words is None:
            wait.last_words = fit_to_show(wait.describe())
            _log.error("A batch has not come within deadline=%g s. %s", self.deadline, wait.last_words)
            wait.give_up()
        elif seconds >= wait.next_log:
            wait.next_log = 2 * seconds
            _log.warning("A batch has not come in %.0f s. %s", seconds, fit_to_show(wait.describe()))
        return True
