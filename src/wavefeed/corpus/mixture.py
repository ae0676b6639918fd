"""How much of each source an epoch of a mixture holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wavefeed.corpus.durations import Rows, Seconds
from wavefeed.errors import Error
from wavefeed.exact import microseconds


@dataclass(frozen=True)
class Source:
    """The rows that a stack numbers from `start` up to `stop`."""

    name: str
    start: int
    stop: int


class Quota(NamedTuple):
    name: str
    places: Rows
    """The source's rows, by their places in the corpus."""
    rows: int
    """How many rows an epoch takes from them, counting repeats."""


class _Size(NamedTuple):
    rows: float
    seconds: float


@dataclass(frozen=True)
class Mixture:
    """The settings of `wavefeed.mix`. They are applied to whichever rows a corpus has kept."""

    parts: "tuple[Source | Mixture, ...]"
    weights: tuple[float, ...] | None
    by: str
    temperature: float
    until: str
    hours: float | None

    @property
    def needs_seconds(self) -> bool:
        weighs = self.weights is not None or self.temperature != 1
        inner = any(isinstance(part, Mixture) and part.needs_seconds for part in self.parts)
        return (self.by == "seconds" and weighs) or self.hours is not None or inner

    def within(self, prefix: str, offset: int) -> Self:
        """The same mixture as a part of another, in whose stack its rows begin at `offset`."""
        parts = [
            part.within(prefix, offset)
            if isinstance(part, Mixture)
            else Source(prefix + part.name, part.start + offset, part.stop + offset)
            for part in self.parts
        ]
        return replace(self, parts=tuple(parts))

    def quotas(self, numbers: Rows, seconds: Seconds | None) -> list[Quota]:
        """For the rows that have these numbers in the stack. `seconds` are theirs, if `needs_seconds`."""
        places = {part: np.flatnonzero((part.start <= numbers) & (numbers < part.stop)) for part in self._sources()}
        sizes = {
            source: _Size(len(own), len(own) if seconds is None else _exact_sum(seconds[own]))
            for source, own in places.items()
        }
        times = self._times(sizes)
        return [
            Quota(source.name, own, max(1, round(times[source] * len(own))) if times[source] and len(own) else 0)
            for source, own in places.items()
        ]

    def _sources(self) -> Iterator[Source]:
        for part in self.parts:
            yield from part._sources() if isinstance(part, Mixture) else [part]

    def _times(self, sizes: Mapping[Source, _Size]) -> dict[Source, float]:
        """How often an epoch goes through each source. An inner mixture is as large as its own epoch."""
        inner = [part._times(sizes) if isinstance(part, Mixture) else {part: 1.0} for part in self.parts]
        rows, seconds = np.array(
            [np.sum([np.multiply(sizes[source], times) for source, times in own.items()], axis=0) for own in inner]
        ).T
        size = seconds if self.by == "seconds" else rows
        weights = np.where(rows > 0, size if self.weights is None else self.weights, 0)
        if (silent := (rows > 0) & (size == 0)).any():
            name = next(iter(inner[int(silent.argmax())])).name
            raise Error(f"the source {name!r} has no seconds of audio to weigh. Mix with by='rows'.")
        passes = np.zeros(len(size))
        if (drawn := weights > 0).any():
            passes[drawn] = (weights[drawn] / weights.max()) ** (1 / self.temperature) / size[drawn]
            if self.hours is not None:
                passes *= self.hours * 3600 / (passes @ seconds or np.inf)
            else:
                passes /= passes.max() if self.until == "first" else passes[passes > 0].min()
        return {
            source: times * scale
            for own, scale in zip(inner, passes.tolist(), strict=True)
            for source, times in own.items()
        }


def _exact_sum(seconds: Seconds) -> float:
    return int(microseconds(seconds).sum()) / 1e6
