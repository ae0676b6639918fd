"""Converting weights, which users give in seconds, rows or tokens, to relative numbers of passes over the sources."""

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


class SourceWeights:
    """The weights of a mixture's sources. Each list that it takes or returns has an entry for each non-empty source."""

    def __init__(self, view: View, sources: Sequence[SourceRows], amounts: Callable[[str], list[float]]) -> None:
        """`amounts(unit)` must return the size of each of `sources` in that unit."""
        self._view = view
        self._sources = sources
        self._amounts = amounts
        self._all_names = [source.name for source in view.mixture.sources()] if view.mixture else [view.name]
        indexes = {name: index for index, name in enumerate(self._all_names)}
        self._kept = [indexes[source.name] for source in sources]

    def pass_rates(self, weights: Sequence[float] | None) -> list[float]:
        """Return the relative number of passes over each source, for weights from `checked` or else the mixture's."""
        mixture = self._view.mixture
        if mixture is None:
            return [1.0]
        if weights is None:
            return self._passes(mixture)
        pass_rates = []
        for source, weight, amount in zip(self._sources, weights, self._amounts(mixture.by), strict=True):
            if weight and not amount:
                raise nothing_to_weigh(source.name, mixture.by)
            pass_rates.append(weight and weight / amount)
        return pass_rates

    def fractions(self, pass_rates: Sequence[float]) -> dict[str, float]:
        """Return each source's fraction under these pass rates, by name, in the mixture's unit."""
        mixture = self._view.mixture
        amounts = np.multiply(pass_rates, self._amounts(mixture.by) if mixture else 1)
        kept = zip((source.name for source in self._sources), (amounts / (amounts.sum() or 1)).tolist(), strict=True)
        return dict.fromkeys(self._all_names, 0.0) | dict(kept)

    def settings(self) -> list[str]:
        """Return the mixture's settings for each source's weight, in words."""
        mixture = self._view.mixture
        texts = list(mixture.settings()) if mixture else ["all"]
        return [texts[number] for number in self._kept]

    def checked(self, given: GivenWeights) -> tuple[float, ...]:
        """Return the weights, scaled to add up to 1. The sources of a named inner mixture keep their proportions."""
        mixture = self._view.mixture
        if mixture is None:
            raise SettingError("this corpus is one source, so it has no weights. Mix several with wavefeed.mix.")
        by_name = self._by_name(given)
        owners = [_longest_name_of(name, by_name) for name in self._all_names]
        if set(owners) != set(by_name):
            raise SettingError(
                f"the weights name {list(by_name)}, but the sources are {self._all_names}. "
                "Give a weight for every source."
            )
        owners = [owners[number] for number in self._kept]
        parts = [1.0] * len(owners)
        if len(set(owners)) < len(owners):
            passes = self._passes(replace(mixture, weights=None, temperature=1.0))
            parts = [times * amount for times, amount in zip(passes, self._amounts(mixture.by), strict=True)]
        totals = {
            name: math.fsum(part for owner, part in zip(owners, parts, strict=True) if owner == name)
            for name in by_name
        }
        weights = [
            by_name[str(owner)] * (part and part / totals[str(owner)])
            for owner, part in zip(owners, parts, strict=True)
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
        return {str(name): real_number("a weight", weight, minimum=0) for name, weight in given.items()}

    def _passes(self, mixture: Mixture) -> list[float]:
        mixture = replace(mixture, hours=None)  # it says only how long an epoch is
        amounts = (self._amounts(unit if mixture.weighs(unit) else "rows") for unit in UNITS)
        sizes = dict(zip(self._kept, map(Size, *amounts), strict=True))
        passes = mixture.passes([sizes.get(number, Size(0, 0, 0)) for number in range(len(self._all_names))])
        return [passes[number] for number in self._kept]


class QueuedAmounts:
    """A function from a unit to each source's size. `heard` maps durations to the seconds that the model gets."""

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
        view = source.view.trimmed()

        def microseconds() -> int:
            blocks = (rows.readable_durations() if self._skip else rows.durations() for rows in view.blocks())
            return sum(int(exact.microseconds(self._heard(np.nan_to_num(seconds))).sum()) for seconds in blocks)

        if not self._view.is_large:
            return microseconds() / 1e6
        key = [queues.header.members, str(self._heard(np.array([np.inf])))]
        file = view.cached(".total", [], key, lambda out: out.write(b"%d" % microseconds()))
        return int(file.read_bytes()) / 1e6


def _longest_name_of(source: str, names: Iterable[str]) -> str | None:
    """Return the source's name if it is in `names`, or else the name of the innermost mixture that contains it."""
    return max((name for name in names if source == name or source.startswith(f"{name}/")), key=len, default=None)
