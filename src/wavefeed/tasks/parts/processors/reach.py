"""The longest clip that a processor takes whole. Many processors silently truncate longer clips."""

import math

import numpy as np

from wavefeed.tasks.parts.processors.trials import RunProcessor, trial_clip

_TAIL_SECONDS = 0.1


class Reach:
    """A processor's maximum clip length. It is searched for in whole seconds, and only as far as needed."""

    def __init__(self, run_processor: RunProcessor, rate: int) -> None:
        self._ask = run_processor
        self._rate = rate
        self._longest_taken = 0
        self._shortest_cut = math.inf

    def takes(self, seconds: float) -> bool:
        whole = math.ceil(seconds)
        if self._longest_taken < whole < self._shortest_cut:
            if self._uses_end_of_clip(whole):
                self._longest_taken = whole
            else:
                self._shortest_cut = whole
        return whole <= self._longest_taken

    def limit_below(self, seconds: float) -> int | None:
        """Return the processor's maximum length in seconds if it is less than `seconds`, and otherwise None."""
        if self.takes(seconds):
            return None
        while self._longest_taken + 1 < self._shortest_cut:
            self.takes((self._longest_taken + self._shortest_cut) // 2)
        return self._longest_taken

    def _uses_end_of_clip(self, seconds: int) -> bool:
        """Return whether the batch changes when the end of a clip of this length changes."""
        clip = trial_clip(seconds * self._rate)
        changed = clip.copy()
        tail = int(_TAIL_SECONDS * self._rate)
        changed[-tail:] = trial_clip(tail, seed=1)
        first = self._ask([clip])
        second = self._ask([changed])
        return not all(np.array_equal(first[key], second[key]) for key in first)
