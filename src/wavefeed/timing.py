"""Timing of the stages of making a batch. Outside `timed`, a `stage` costs almost nothing."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    """The seconds spent in each stage. When stages are nested, time counts only for the innermost."""

    def __init__(self, outermost: str) -> None:
        self.seconds = defaultdict[str, float](float)
        self.audio_seconds: float = 0.0
        self._stage = outermost
        self._since = time.perf_counter()

    def switch(self, stage: str) -> str:
        """Start timing `stage`, and return the stage that was running."""
        before = self._stage
        now = time.perf_counter()
        self.seconds[before] += now - self._since
        self._stage = stage
        self._since = now
        return before


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextmanager
def timed(outermost: str) -> Iterator[Clock]:
    """Run a clock during the block. Time that is in no other stage counts for `outermost`."""
    clock = Clock(outermost)
    token = _clock.set(clock)
    try:
        yield clock
    finally:
        clock.switch(outermost)
        _clock.reset(token)


class stage:
    """A context manager whose time counts under `name`, if a clock is running."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._clock = _clock.get()

    def __enter__(self) -> None:
        if self._clock:
            self._outer = self._clock.switch(self._name)

    def __exit__(self, *exception: object) -> None:
        if self._clock:
            self._clock.switch(self._outer)


@contextmanager
def uncounted() -> Iterator[None]:
    """Do not count the audio that is read in the block. This is for audio that is not the batch's, such as noise."""
    clock = _clock.get() or Clock("")
    before = clock.audio_seconds
    yield
    clock.audio_seconds = before


def count_audio(seconds: float) -> None:
    """Add to the running clock's seconds of audio."""
    clock = _clock.get()
    if clock:
        clock.audio_seconds += seconds
