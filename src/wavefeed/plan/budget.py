"""How large a batch may be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error, SettingError, real_number, whole_number

Costs = NDArray[np.float64]
LazyCosts = ArrayLike | Callable[[], ArrayLike] | None
"""One number a row, or a function that finds them and is called only if they are needed."""
UNITS = ("seconds", "tokens")


class OverBudget(Error):
    """A row exceeds the budget on its own."""

    unit = ""
    least = 0.0
    """The smallest budget in `unit` that holds every row."""


class Needs(NamedTuple):
    """Which of the rows' costs are to be found."""

    seconds: bool
    tokens: bool


class RowCosts(NamedTuple):
    """What each row costs in each unit. None where that is unknown, or is not needed."""

    seconds: Costs | None
    tokens: Costs | None

    @classmethod
    def of(cls, seconds: LazyCosts, tokens: LazyCosts, needs: Needs, rows: int) -> "RowCosts":
        """Those that are needed, found and checked."""
        return cls(
            as_costs("seconds", seconds if needs.seconds else None, rows),
            as_costs("tokens", tokens if needs.tokens else None, rows),
        )


@dataclass(frozen=True)
class Budget:
    """Bounds on a batch's rows, and on rows times longest row in seconds and in tokens.

    With `pack`, the length of a packed sequence, `rows` and `tokens` count sequences in place of rows.
    With `quadratic_seconds`, a row of L seconds costs L + L² / `quadratic_seconds`, and likewise in tokens.
    """

    seconds: float | None
    rows: int | None
    tokens: int | None
    pack: int | None = None
    quadratic_seconds: float | None = None
    quadratic_tokens: float | None = None

    def __post_init__(self) -> None:
        if self.seconds is None and self.rows is None and self.tokens is None:
            raise SettingError("a batch needs a size: give batch_seconds=, batch_rows= or batch_tokens=.")
        if self.seconds is not None:
            object.__setattr__(self, "seconds", real_number("batch_seconds", self.seconds, above=0))
        for name in ("rows", "tokens"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(f"batch_{name}", getattr(self, name), least=1))
        if self.pack and self.tokens and self.tokens < self.pack:
            raise SettingError(f"batch_tokens={self.tokens} is less than one sequence of pack={self.pack}. Raise it.")
        for unit in UNITS:
            name = f"quadratic_{unit}"
            if getattr(self, name) is not None:
                object.__setattr__(self, name, real_number(name, getattr(self, name), above=0))
                if getattr(self, unit) is None:
                    raise SettingError(f"{name}= says what a row costs of batch_{unit}. Give that too.")
        if self.pack and self.quadratic_tokens:
            raise SettingError("packed sequences have one length, so quadratic_tokens= does nothing. Leave it out.")

    def charged(self, lengths: RowCosts) -> RowCosts:
        """What rows of these lengths cost of the budget. The methods below take such costs."""

        def cost(length: Costs | None, doubling: float | None) -> Costs | None:
            return length if length is None or doubling is None else length + length * length / doubling

        return RowCosts(cost(lengths.seconds, self.quadratic_seconds), cost(lengths.tokens, self.quadratic_tokens))

    @property
    def sequences(self) -> float:
        """The most packed sequences in a batch."""
        return min(self.rows or np.inf, self.tokens // self.pack if self.tokens and self.pack else np.inf)

    def needs(self, *, shuffle: bool) -> Needs:
        """Whether a plan needs the rows' seconds, and their tokens. Shuffled rows are grouped by length in any case."""
        in_tokens = bool(self.tokens or self.pack)
        return Needs(seconds=self.seconds is not None or (shuffle and not in_tokens), tokens=in_tokens)

    def limits(self, seconds: Costs | None, tokens: Costs | None) -> list[tuple[Costs, float]]:
        """Each length that is bounded, with its bound."""
        most_tokens = self.pack * self.sequences if self.pack else self.tokens
        bounds = (("seconds", seconds, self.seconds), ("tokens", tokens, most_tokens))
        return [(budgeted(unit, costs), limit) for unit, costs, limit in bounds if limit is not None]

    def cost(self, seconds: Costs | None, tokens: Costs | None) -> Costs | None:
        """What rows are sorted by: the largest share that each takes of a budget, or else its seconds."""
        shares = [costs / limit for costs, limit in self.limits(seconds, tokens)]
        return np.asarray(np.max(shares, axis=0)) if shares else seconds

    def check(
        self,
        seconds: Costs | None,
        tokens: Costs | None,
        place: Callable[[str, int], object],
        *,
        of_all_rows: bool = True,
    ) -> None:
        """Refuse a row that exceeds a budget on its own. One that exceeds `pack` is for the task to refuse.

        `place` names the row that has one of the costs in a unit. Unless those are `of_all_rows`, they must include
        the highest.
        """
        for unit, costs, limit in (("seconds", seconds, self.seconds), ("tokens", tokens, self.tokens)):
            if limit is None or (unit == "tokens" and self.pack):
                continue
            costs = budgeted(unit, costs)
            over = np.flatnonzero(costs > limit)
            if len(over):
                count = f"Rows over the budget: {len(over):,} of {len(costs):,}. " if of_all_rows else ""
                error = OverBudget(
                    f"{place(unit, int(over[0]))}: it costs {costs[over[0]]:g} {unit}, more than "
                    f"batch_{unit}={limit:g}. {count}Raise batch_{unit} to {np.ceil(costs.max()):g}, or leave "
                    f"{'them' if of_all_rows else 'such rows'} out with {self._way_to_fit(unit, limit)}."
                )
                error.unit = unit
                error.least = float(costs.max())
                raise error

    def _way_to_fit(self, unit: str, limit: float) -> str:
        if doubling := getattr(self, f"quadratic_{unit}"):
            length = doubling * (math.sqrt(1 + 4 * limit / doubling) - 1) / 2
            limit = math.floor(length) if unit == "tokens" else math.floor(100 * length) / 100
        how = f"task.within_limits(corpus, batch_{unit}={limit:g})"
        if unit == "seconds":
            return f"corpus.filter(max_seconds={limit:g}) or, where a row costs more than it lasts, {how}"
        return how


def as_costs(unit: str, values: LazyCosts, rows: int) -> Costs | None:
    """`values` as one checked number for each row."""
    values = values() if callable(values) else values
    if values is None:
        return None
    costs = np.asarray(values, np.float64)
    if costs.shape != (rows,):
        raise SettingError(f"the costs in {unit} must be one number for each of {rows:,} rows, not {costs.shape}.")
    bad = np.flatnonzero(~(np.isfinite(costs) & (costs >= 0)))
    if len(bad):
        raise SettingError(f"a cost must be finite and 0 or more, but row {bad[0]} costs {costs[bad[0]]} {unit}.")
    return costs


def stacked(variants: Sequence[RowCosts]) -> RowCosts:
    """The costs of all variants together, each unit shaped (variants, rows) where it is known."""

    def unit(each: list[Costs | None]) -> Costs | None:
        known = [costs for costs in each if costs is not None]
        if not known:
            return None
        return known[0][None] if len(known) == 1 else np.stack(known)  # a view spares one variant a copy

    return RowCosts(unit([own.seconds for own in variants]), unit([own.tokens for own in variants]))


def budgeted(unit: str, costs: Costs | None) -> Costs:
    """The costs that a budget in `unit` needs."""
    if costs is None:
        raise SettingError(f"batch_{unit} is set, but these rows have no length in {unit}. Use another budget.")
    return costs
