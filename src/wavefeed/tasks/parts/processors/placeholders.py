"""How many placeholders a processor writes for a clip, found without running it on each."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.tasks.parts.audio_input import for_each_value
from wavefeed.tasks.parts.padding import round_up
from wavefeed.tasks.parts.processors.reach import Reach

_SHORTEST_SECONDS = 0.1
"""Below this, the processor itself is asked. Without a rule, budgets are found in steps of this too."""
_LONGEST_STAIR_SECONDS = 8
_CHECKED_SECONDS = (_SHORTEST_SECONDS, 0.47, 7.3, 19.9, 29.7, 30.4, 61.1)


class _Stairs(NamedTuple):
    """A count that rises by `rise` every `period` samples, and is `level` from `start` to the next rise."""

    start: int
    level: int
    period: int
    rise: int

    def at(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.level + (samples - self.start) // self.period * self.rise

    def edge_before(self, samples: int) -> int:
        return samples - (samples - self.start) % self.period


class Placeholders:
    """Strided convolutions and pooling make the count a staircase. Where it is none, the processor is asked."""

    def __init__(self, ask: Callable[[int], int], rate: int, reach: Reach) -> None:
        """`ask` gives the processor's own count for so many samples."""
        self._ask = ask
        self._known: dict[int, int] = {}
        self._shortest = int(_SHORTEST_SECONDS * rate)
        self._stairs: _Stairs | None = None
        stairs = self._stairs_after(rate, rate * _LONGEST_STAIR_SECONDS)
        checked = [int(seconds * rate) for seconds in _CHECKED_SECONDS if reach.takes(seconds)]
        edges = [stairs.edge_before(samples) for samples in checked[1:]] if stairs.rise else []
        lengths = [own for own in (*checked, *edges, *(edge - 1 for edge in edges)) if own >= self._shortest]
        if stairs.at(np.array(lengths, np.int64)).tolist() == list(map(self._asked, lengths)):
            self._stairs = stairs

    def count(self, samples: int) -> int:
        if self._stairs is None or samples < self._shortest:
            return self._asked(samples)
        return int(self._stairs.at(np.array(samples)))

    def most(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """At least the count for each of these lengths, and with a staircase just that."""
        samples = np.maximum(samples, self._shortest)
        if self._stairs is None:
            return for_each_value(self._asked, round_up(samples, self._shortest))
        return self._stairs.at(samples)

    def _asked(self, samples: int) -> int:
        if samples not in self._known:
            self._known[samples] = self._ask(samples)
        return self._known[samples]

    def _stairs_after(self, samples: int, longest_period: int) -> _Stairs:
        first = self._next_rise(samples, longest_period)
        second = first and self._next_rise(first, longest_period)
        if not first or not second:
            return _Stairs(samples, self._asked(samples), period=1, rise=0)
        return _Stairs(first, self._asked(first), second - first, self._asked(second) - self._asked(first))

    def _next_rise(self, samples: int, within: int) -> int | None:
        """The least length after `samples` that has a higher count."""
        count = self._asked(samples)
        ahead = self._shortest
        while self._asked(samples + ahead) == count:
            ahead *= 4
            if ahead > within:
                return None
        lengths = range(samples, samples + ahead + 1)
        return lengths[bisect_left(lengths, True, key=lambda length: self._asked(length) > count)]
