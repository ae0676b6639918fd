"""The number of placeholders that a processor writes for a clip, found without running it on every clip."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.tasks.parts.audio_input import for_each_value
from wavefeed.tasks.parts.padding import round_up
from wavefeed.tasks.parts.processors.reach import Reach

_SHORTEST_SECONDS = 0.1
"""Shorter clips are passed to the processor. If no formula fits, costs are also measured in steps of this size."""
_LONGEST_STAIR_SECONDS = 8
_CHECKED_SECONDS = (_SHORTEST_SECONDS, 0.47, 7.3, 19.9, 29.7, 30.4, 61.1)


class _Stairs(NamedTuple):
    """A step function that rises by `rise` every `period` samples, and equals `level` from `start` to the next rise."""

    start: int
    level: int
    period: int
    rise: int

    def at(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.level + (samples - self.start) // self.period * self.rise

    def edge_before(self, samples: int) -> int:
        return samples - (samples - self.start) % self.period


class Placeholders:
    """A counter of the placeholders for a clip of any length.

    Strided convolutions and pooling make the count a step function. If no step function fits, the processor is called.
    """

    def __init__(self, count_placeholders: Callable[[int], int], rate: int, reach: Reach) -> None:
        """Fit the step function. `count_placeholders` returns the processor's count for a number of samples."""
        self._ask = count_placeholders
        self._known: dict[int, int] = {}
        self._shortest = int(_SHORTEST_SECONDS * rate)
        self._stairs: _Stairs | None = None
        stairs = self._stairs_after(rate, rate * _LONGEST_STAIR_SECONDS)
        checked = [int(seconds * rate) for seconds in _CHECKED_SECONDS if reach.takes(seconds)]
        edges = [stairs.edge_before(samples) for samples in checked[1:]] if stairs.rise else []
        lengths = [length for length in (*checked, *edges, *(edge - 1 for edge in edges)) if length >= self._shortest]
        if stairs.at(np.array(lengths, np.int64)).tolist() == list(map(self._processor_count, lengths)):
            self._stairs = stairs

    def count(self, samples: int) -> int:
        if self._stairs is None or samples < self._shortest:
            return self._processor_count(samples)
        return int(self._stairs.at(np.array(samples)))

    def max_counts(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return an upper bound on the count for each length. With a step function, the bound is exact."""
        samples = np.maximum(samples, self._shortest)
        if self._stairs is None:
            return for_each_value(self._processor_count, round_up(samples, self._shortest))
        return self._stairs.at(samples)

    def _processor_count(self, samples: int) -> int:
        if samples not in self._known:
            self._known[samples] = self._ask(samples)
        return self._known[samples]

    def _stairs_after(self, samples: int, longest_period: int) -> _Stairs:
        first = self._next_rise(samples, longest_period)
        second = first and self._next_rise(first, longest_period)
        if not first or not second:
            return _Stairs(samples, self._processor_count(samples), period=1, rise=0)
        return _Stairs(
            first,
            self._processor_count(first),
            second - first,
            self._processor_count(second) - self._processor_count(first),
        )

    def _next_rise(self, samples: int, within: int) -> int | None:
        """Return the smallest length above `samples` that has a higher count."""
        count = self._processor_count(samples)
        ahead = self._shortest
        while self._processor_count(samples + ahead) == count:
            ahead *= 4
            if ahead > within:
                return None
        lengths = range(samples, samples + ahead + 1)
        return lengths[bisect_left(lengths, True, key=lambda length: self._processor_count(length) > count)]
