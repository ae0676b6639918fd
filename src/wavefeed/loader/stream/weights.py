"""From weights, which users give in seconds, rows or tokens, to how often each source is gone through."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from wavefeed import exact
from wavefeed.errors import SettingError, real_number
from wavefeed.plan.stream.queues import Queues
from wavefeed.tables.column import Seconds
from wavefeed.tables.mixture import UNITS, Mixture, Size, nothing_to_weigh
from wavefeed.tables.view import SourceRows, View

GivenWeights = Mapping[str, float] | Iterable[float]
_Heard = Callable[[Seconds], Seconds]


class Weighing:
    """It is given the sources that have rows, and each list that it takes or gives has one entry for each of those."""

    def __init__(self, view: View, sources: Sequence[SourceRows], amounts: Callable[[str], list[float]]) -> None:
        """`amounts` gives the size of each source in a unit."""
        self._view = view
        self._sources = sources
        self._amounts = amounts
        self._all_names = [source.name for source in view.mixture.sources()] if view.mixture else [view.name]
        indexes = {name: index for index, name in enumerate(self._all_names)}
        self._kept = [indexes[source.name] for source in sources]

    def rates(self, weights: Sequence[float] | None) -> list[float]:
        """Those that follow from weights that `checked` gave, or else from the mixture's own."""
        mixture = self._view.mixture
        if mixture is None:
            return [1.0]
        if weights is None:
            return self._passes(mixture)
        rates = []
        for source, weight, amount in zip(self._sources, weights, self._amounts(mixture.by), strict=True):
            if weight and not amount:
                raise nothing_to_weigh(source.name, mixture.by)
            rates.append(weight and weight / amount)
        return rates

    def fractions(self, rates: Sequence[float]) -> dict[str, float]:
        """Return what these rates give of every source, as a fraction in the mixture's unit."""
        mixture = self._view.mixture
        amounts = np.multiply(rates, self._amounts(mixture.by) if mixture else 1)
        kept = zip((source.name for source in self._sources), (amounts / (amounts.sum() or 1)).tolist(), strict=True)
        return dict.fromkeys(self._all_names, 0.0) | dict(kept)

    def settings(self) -> list[str]:
        """What the mixture says of each source's share, in words."""
        mixture = self._view.mixture
        each = list(mixture.settings()) if mixture else ["all"]
        return [each[number] for number in self._kept]

    def checked(self, given: GivenWeights) -> tuple[float, ...]:
        """Shares that add up to 1. A name may be that of an inner mixture, whose sources keep their proportions."""
        mixture = self._view.mixture
        if mixture is None:
            raise SettingError("this corpus is one source, so it has no weights. Mix several with wavefeed.mix.")
        by_name = self._by_name(given)
        owners = [_longest_name_of(name, by_name) for name in self._all_names]
        if set(owners) != set(by_name):
            raise SettingError(f"the weights name {list(by_name)}, but the sources are {self._all_names}. Give all.")
        owners = [owners[number] for number in self._kept]
        parts = [1.0] * len(owners)
        if len(set(owners)) < len(owners):
            passes = self._passes(replace(mixture, weights=None, temperature=1.0))
            parts = [times * amount for times, amount in zip(passes, self._amounts(mixture.by), strict=True)]
        totals = {
            name: math.fsum(part for own, part in zip(owners, parts, strict=True) if own == name) for name in by_name
        }
        weights = [
            by_name[str(own)] * (part and part / totals[str(own)]) for own, part in zip(owners, parts, strict=True)
        ]
        total = math.fsum(weights)
        if not total:
            raise SettingError("the weights of the sources that have rows must not all be 0.")
        return tuple(weight / total for weight in weights)

    def _by_name(self, given: GivenWeights) -> dict[str, float]:
        if not isinstance(given, Mapping):
            listed = list(given) if isinstance(given, Iterable) else []
            if len(listed) != len(self._all_names):
                raise SettingError(f"weights must be a dict by name, or one number for each of {self._all_names}.")
            given = dict(zip(self._all_names, listed, strict=True))
        return {str(name): real_number("a weight", weight, least=0) for name, weight in given.items()}

    def _passes(self, mixture: Mixture) -> list[float]:
        mixture = replace(mixture, hours=None)  # it says only how long an epoch is
        amounts = (self._amounts(unit if mixture.weighs(unit) else "rows") for unit in UNITS)
        sizes = dict(zip(self._kept, map(Size, *amounts), strict=True))
        passes = mixture.passes([sizes.get(number, Size(0, 0, 0)) for number in range(len(self._all_names))])
        return [passes[number] for number in self._kept]


class QueuedAmounts:
    """The sizes of a stream's sources. `heard` gives the seconds that the model gets of rows of some durations."""

    def __init__(
        self, view: View, sources: Sequence[SourceRows], queues: Sequence[Queues], heard: _Heard, *, skip: bool
    ) -> None:
        self._heard = heard
        self._view = view
        self._sources = sources
        self._queues = queues
        self._skip = skip
        self._seconds: list[float] | None = None

    def __call__(self, unit: str) -> list[float]:
        if unit != "seconds":
            return [queues.rows if unit == "rows" else queues.header.tokens for queues in self._queues]
        if self._seconds is None:
            self._seconds = list(map(self._seconds_of, self._sources, self._queues))
        return self._seconds

    def _seconds_of(self, source: SourceRows, queues: Queues) -> float:
        own = source.view.trimmed()

        def microseconds() -> int:
            each = (rows.readable_durations() if self._skip else rows.durations() for rows in own.blocks())
            return sum(int(exact.microseconds(self._heard(np.nan_to_num(seconds))).sum()) for seconds in each)

        if not self._view.is_large:
            return microseconds() / 1e6
        key = [queues.header.members, str(self._heard(np.array([np.inf])))]
        file = own.cached(".total", [], key, lambda out: out.write(b"%d" % microseconds()))
        return int(file.read_bytes()) / 1e6


def _longest_name_of(source: str, names: Iterable[str]) -> str | None:
    """Of these names, the source's own or else that of the innermost mixture that has it."""
    return max((name for name in names if source == name or source.startswith(f"{name}/")), key=len, default=None)
