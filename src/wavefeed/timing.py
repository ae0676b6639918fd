"""Where the time for a batch goes. Outside `timed`, a stage costs next to nothing."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    """Each moment counts for the innermost stage alone."""

    def __init__(self, outermost: str) -> None:
        self.seconds = defaultdict[str, float](float)
        self.audio_seconds = 0.0
        self._stage, self._since = outermost, time.perf_counter()

    def switch(self, stage: str) -> str:
        """Returns the stage that was running."""
        before, now = self._stage, time.perf_counter()
        self.seconds[before] += now - self._since
        self._stage, self._since = stage, now
        return before


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextmanager
def timed(outermost: str) -> Iterator[Clock]:
    token = _clock.set(clock := Clock(outermost))
    try:
        yield clock
    finally:
        clock.switch(outermost)
        _clock.reset(token)


class stage:
    def __init__(self, name: str) -> None:
        self._name, self._clock = name, _clock.get()

    def __enter__(self) -> None:
        self._name = self._clock.switch(self._name) if self._clock else ""

    def __exit__(self, *exception: object) -> None:
        if self._clock:
            self._clock.switch(self._name)


@contextmanager
def uncounted() -> Iterator[None]:
    """For audio that is not the batch's own, such as noise."""
    clock = _clock.get() or Clock("")
    before = clock.audio_seconds
    yield
    clock.audio_seconds = before


def count_audio(seconds: float) -> None:
    if clock := _clock.get():
        clock.audio_seconds += seconds
