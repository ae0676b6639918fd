"""How much of each source an epoch of a mixture holds. The numbers are the same on every machine."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from wavefeed import exact
from wavefeed.errors import Error, SettingError, one_of, real_number
from wavefeed.limits import EPOCH_ROWS
from wavefeed.tables.column import Numbers, Seconds
from wavefeed.tables.selection import positions_by_code

_Dot = Callable[[list[float], list[float]], float]
UNITS = ("rows", "seconds", "tokens")
"""The units that a mixture's weights can apply to, in the order of the fields of `Size`."""
AS_LARGE = "as large as the corpus"
"""The default `until` of `Corpus.balance`."""
_TIE_TOLERANCE = 1e-12  # a quota within this relative distance of a half could be rounded either way
_MAX_ULPS = 8
_MAX_TIES = 8
_MAX_WEIGHT = 1e30


@dataclass(frozen=True)
class MixtureSource:
    """One source of a mixture: the rows whose numbers in the view are from `start` up to `stop`."""

    name: str
    start: int
    stop: int


class Quota(NamedTuple):
    """The number of rows that an epoch takes from one source."""

    name: str
    positions: Numbers
    """The positions of the source's rows in the corpus."""
    rows: int
    """The number of rows that an epoch takes, including repeats."""


class Size(NamedTuple):
    """The size of a source. For a unit that no weight applies to, the number of rows may replace the true amount."""

    rows: float
    seconds: float
    tokens: float


@dataclass(frozen=True)
class Mixture:
    """The settings of `wavefeed.mix`. They are applied to whichever rows a corpus has kept."""

    parts: "tuple[MixtureSource | Mixture, ...]"
    weights: tuple[float, ...] | None
    by: str
    temperature: float
    until: str
    hours: float | None

    @classmethod
    def checked(
        cls,
        parts: "Sequence[MixtureSource | Mixture]",
        names: list[str],
        weights: Iterable[float] | Mapping[Any, float] | None,
        *,
        by: str,
        temperature: float,
        until: str | None,
        hours: float | None,
        default_until: str = "first",
    ) -> "Mixture":
        """Check the user's settings, and return the mixture of `parts`, which have these names."""
        one_of("by", by, UNITS)
        one_of("until", "first" if until is None else until, ("first", "all"))
        if until is not None and hours is not None:
            raise SettingError("until= and hours= both say when an epoch ends. Give only one of them.")
        return cls(
            tuple(parts),
            None if weights is None else _checked_weights(weights, names),
            by,
            real_number("temperature", temperature, above=0),
            until or (default_until if hours is None else "first"),
            None if hours is None else real_number("hours", hours, above=0),
        )

    @property
    def is_weighted(self) -> bool:
        """Whether weights apply, so that a loader does not simply use each row once."""
        return any(map(self.weighs, UNITS))

    @property
    def needs_seconds(self) -> bool:
        """Whether the quotas depend on the rows' durations."""
        return self.weighs("seconds")

    def weighs(self, unit: str) -> bool:
        """Return whether the quotas depend on the sources' sizes in this unit: "rows", "seconds" or "tokens"."""
        has_weights = self.weights is not None or self.temperature != 1
        inner = any(isinstance(part, Mixture) and part.weighs(unit) for part in self.parts)
        return (self.by == unit and has_weights) or (unit == "seconds" and self.hours is not None) or inner

    def passes(self, sizes: Sequence[Size]) -> list[float]:
        """Return the relative number of passes over each source, given the size of each."""
        return list(self._passes(dict(zip(self.sources(), sizes, strict=True)), exact.dot).values())

    def settings(self, *, outermost: bool = True) -> Iterator[str]:
        """Yield a text for each source that describes the settings that decide its fraction of a stream."""
        total = math.fsum(self.weights or ())
        for number, part in enumerate(self.parts):
            words = "by size" if self.weights is None else f"{self.weights[number] / total:.12g}"
            words += f" in {self.by}"
            if self.temperature != 1:
                words += f" at temperature {self.temperature!r}"
            if not outermost:
                words += f" until {self.until}" if self.hours is None else f" of {self.hours!r} hours"
            if isinstance(part, Mixture):
                yield from (f"{words}, and within that {inner}" for inner in part.settings(outermost=False))
            else:
                yield words

    def unweighted(self) -> Self:
        """Return a mixture of the same sources in which an epoch uses each row once."""
        parts = tuple(part.unweighted() if isinstance(part, Mixture) else part for part in self.parts)
        return replace(self, parts=parts, weights=None, temperature=1.0, until="first", hours=None)

    def as_released(self) -> Self:
        """Return the mixture with the epoch length that `balance` had in release 0.2."""
        parts = tuple(part.as_released() if isinstance(part, Mixture) else part for part in self.parts)
        return replace(self, parts=parts, until="first" if self.until == AS_LARGE else self.until)

    def within(self, prefix: str, offset: int) -> Self:
        """Return the mixture as a part of an outer one, in whose view its rows begin at `offset`."""
        return self._with_sources(lambda old: MixtureSource(prefix + old.name, old.start + offset, old.stop + offset))

    def renumbered(self, starts: Mapping[int, int]) -> Self:
        """Return the mixture over other tables. `starts` maps the old number of each table's first row to the new."""
        return self._with_sources(lambda old: MixtureSource(old.name, starts[old.start], starts[old.stop]))

    def _with_sources(self, change: Callable[[MixtureSource], MixtureSource]) -> Self:
        parts = (part._with_sources(change) if isinstance(part, Mixture) else change(part) for part in self.parts)
        return replace(self, parts=tuple(parts))

    def quotas(self, numbers: Numbers, seconds: Seconds | None) -> list[Quota]:
        """Return the quotas for the rows with these numbers. Give their durations if the mixture `needs_seconds`."""
        return next(self.roundings(numbers, seconds))

    def roundings(self, numbers: Numbers, seconds: Seconds | None) -> Iterator[list[Quota]]:
        """Yield the quotas, and then any other quotas that a state from release 0.1 may have been saved with.

        That release took a dot product from BLAS and powers from NumPy, whose last bits depend on the processor. So it
        could round a quota of exactly 7.5 rows either way. If there are at most `_MAX_TIES` such quotas, every
        combination of roundings is yielded. If there are more, the roundings are those of a dot product that is a few
        bits off.
        """
        if self.weighs("tokens"):
            raise SettingError("a mixture by tokens has no epochs. Give the loader steps=, or mix by seconds or rows.")
        positions = dict(zip(self.sources(), self.positions(numbers), strict=True))
        lengths = exact.microseconds(seconds) if seconds is not None and self.needs_seconds else None
        sizes = {
            source: Size(len(rows), len(rows) if lengths is None else int(lengths[rows].sum()) / 1e6, len(rows))
            for source, rows in positions.items()
        }

        def quotas(counts: Iterable[int]) -> list[Quota]:
            return [Quota(source.name, positions[source], rows) for source, rows in zip(sizes, counts, strict=True)]

        unrounded = self._unrounded(sizes, exact.dot)
        if not sum(unrounded) <= EPOCH_ROWS:
            raise SettingError(
                f"an epoch of this mixture would have {sum(unrounded):.3g} rows, over the limit of {EPOCH_ROWS:,}. "
                "Correct its weights or hours=, or give the loader steps=."
            )
        current = tuple(map(_rounded, unrounded))
        yield quotas(current)
        choices = [{_rounded(rows * (1 - _TIE_TOLERANCE)), _rounded(rows * (1 + _TIE_TOLERANCE))} for rows in unrounded]
        if sum(len(choice) > 1 for choice in choices) <= _MAX_TIES:
            others = set(product(*choices))
        else:
            dots = (partial(_dot_off_by, ulps) for ulps in range(-_MAX_ULPS, _MAX_ULPS + 1))
            others = {tuple(map(_rounded, self._unrounded(sizes, dot))) for dot in dots}
        yield from map(quotas, sorted(others - {current}))

    def sources(self) -> Iterator[MixtureSource]:
        for part in self.parts:
            yield from part.sources() if isinstance(part, Mixture) else [part]

    def positions(self, numbers: Numbers) -> list[Numbers]:
        """Return the positions in `numbers` of each source's rows."""
        stops = [source.stop for source in self.sources()]
        return positions_by_code(np.searchsorted(stops, numbers, side="right"), len(stops))

    def _unrounded(self, sizes: Mapping[MixtureSource, Size], dot: _Dot) -> list[float]:
        """Return the number of rows that an epoch takes from each source, before rounding."""
        return [passes * sizes[source].rows for source, passes in self._passes(sizes, dot).items()]

    def _passes(self, sizes: Mapping[MixtureSource, Size], dot: _Dot) -> dict[MixtureSource, float]:
        """Return the passes over each source in an epoch. An inner mixture is as large as one of its epochs."""
        inner = [part._passes(sizes, dot) if isinstance(part, Mixture) else {part: 1.0} for part in self.parts]
        part_sizes = [_size_of(passes, sizes) for passes in inner]
        amounts = [getattr(size, self.by) for size in part_sizes]
        for passes, size, amount in zip(inner, part_sizes, amounts, strict=True):
            if size.rows and not amount:
                raise nothing_to_weigh(next(iter(passes)).name, self.by)
        weights = [weight if size.rows else 0 for weight, size in zip(self.weights or amounts, part_sizes, strict=True)]
        scales = self._scales(weights, amounts, [size.seconds for size in part_sizes], dot)
        return {
            source: passes * scale for part, scale in zip(inner, scales, strict=True) for source, passes in part.items()
        }

    def _scales(self, weights: list[float], amounts: list[float], seconds: list[float], dot: _Dot) -> list[float]:
        """Return the passes over each part in an epoch, such that the `amounts` that are used follow the `weights`."""
        max_weight = max(weights)
        if not max_weight:
            return [0.0] * len(weights)
        scales = [
            exact.power(weight / max_weight, 1 / self.temperature) / amount if weight else 0.0
            for weight, amount in zip(weights, amounts, strict=True)
        ]
        if self.hours is not None:
            factor = self.hours * 3600 / (dot(scales, seconds) or math.inf)
            return [scale * factor for scale in scales]
        if self.until == AS_LARGE:
            factor = exact.ordered_sum(amounts) / dot(scales, amounts)
            return [scale * factor for scale in scales]
        one_pass = max(scales) if self.until == "first" else min(filter(None, scales))
        return [scale / one_pass for scale in scales]


def nothing_to_weigh(source: str, unit: str) -> Error:
    """Return the error for a source whose size is 0 in the unit of the weights."""
    if unit == "tokens":
        return Error(f"the source {source!r} has no tokens to weigh. Mix with by='rows' or by='seconds'.")
    return Error(
        f"the source {source!r} has no seconds of audio to weigh. Mix with by='rows' or, for a loader with steps=, "
        "with by='tokens'."
    )


def _size_of(passes: Mapping[MixtureSource, float], sizes: Mapping[MixtureSource, Size]) -> Size:
    """Return the total size of the given numbers of passes over some sources."""
    return Size(
        exact.ordered_sum(sizes[source].rows * times for source, times in passes.items()),
        exact.ordered_sum(sizes[source].seconds * times for source, times in passes.items()),
        exact.ordered_sum(sizes[source].tokens * times for source, times in passes.items()),
    )


def _rounded(rows: float) -> int:
    """Round a quota, with halves going to the even number. A quota above 0 gives at least one row."""
    return max(1, round(rows)) if rows else 0


def _dot_off_by(ulps: int, left: list[float], right: list[float]) -> float:
    dot = exact.dot(left, right)
    return dot + ulps * math.ulp(dot)


def _checked_weights(weights: Iterable[float] | Mapping[Any, float], names: list[str]) -> tuple[float, ...]:
    if isinstance(weights, Mapping):
        weights = {str(name): weight for name, weight in weights.items()}
        if set(weights) != set(names):
            raise SettingError(
                f"weights names {list(weights)}, but the sources are {names}. Give each source a weight."
            )
        weights = [weights[name] for name in names]
    given = weights if isinstance(weights, Iterable) else ()
    checked = tuple(real_number("a weight", weight, minimum=0) for weight in given)
    if len(checked) != len(names) or not any(checked):
        raise SettingError(f"weights must be one number for each of the {len(names)} sources, not all 0.")
    if not all(not weight or 1 / _MAX_WEIGHT <= weight <= _MAX_WEIGHT for weight in checked):
        raise SettingError(f"a weight must be 0, or within the limits of {1 / _MAX_WEIGHT:g} and {_MAX_WEIGHT:g}.")
    return checked
