"""How long a clip a processor takes whole. Many cut a longer one without a word."""

import math

import numpy as np

from wavefeed.tasks.parts.processors.trials import Ask, trial_clip

_TAIL_SECONDS = 0.1


class Reach:
    """It is found in whole seconds, and only as far as it is asked for."""

    def __init__(self, ask: Ask, rate: int) -> None:
        self._ask = ask
        self._rate = rate
        self._longest_taken = 0
        self._shortest_cut = math.inf

    def takes(self, seconds: float) -> bool:
        whole = math.ceil(seconds)
        if self._longest_taken < whole < self._shortest_cut:
            if self._hears_the_end_of(whole):
                self._longest_taken = whole
            else:
                self._shortest_cut = whole
        return whole <= self._longest_taken

    def limit_below(self, seconds: float) -> int | None:
        """The most seconds that it takes, if that is less than these."""
        if self.takes(seconds):
            return None
        while self._longest_taken + 1 < self._shortest_cut:
            self.takes((self._longest_taken + self._shortest_cut) // 2)
        return self._longest_taken

    def _hears_the_end_of(self, seconds: int) -> bool:
        """Whether the batch changes when the end of such a clip does."""
        clip = trial_clip(seconds * self._rate)
        changed = clip.copy()
        tail = int(_TAIL_SECONDS * self._rate)
        changed[-tail:] = trial_clip(tail, seed=1)
        first = self._ask([clip])
        second = self._ask([changed])
        return not all(np.array_equal(first[key], second[key]) for key in first)
