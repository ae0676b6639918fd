"""The budget, which limits the size of a batch, and the rows' costs that count against it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error, SettingError, real_number, whole_number

Costs = NDArray[np.float64]
LazyCosts = ArrayLike | Callable[[], ArrayLike] | None
"""One number for each row, or a function that computes these numbers and is called only if they are needed."""
UNITS = ("seconds", "tokens")


class OverBudget(Error):
    """The error for a single row that exceeds the budget."""

    unit = ""
    min_budget = 0.0
    """The smallest budget in `unit` that holds every row."""


class Needs(NamedTuple):
    """The units in which the rows' costs must be computed."""

    seconds: bool
    tokens: bool


class RowCosts(NamedTuple):
    """The cost of each row in each unit. A unit is None if its costs are unknown or not needed."""

    seconds: Costs | None
    tokens: Costs | None

    @classmethod
    def of(cls, seconds: LazyCosts, tokens: LazyCosts, needs: Needs, rows: int) -> "RowCosts":
        """Return the costs that `needs` asks for, computed and checked."""
        return cls(
            as_costs("seconds", seconds if needs.seconds else None, rows),
            as_costs("tokens", tokens if needs.tokens else None, rows),
        )


@dataclass(frozen=True)
class Budget:
    """Limits on a batch: on its rows, and on rows × longest row in seconds and in tokens.

    `pack` is the length of a packed sequence. With it, `rows` and `tokens` count sequences in place of rows. With
    `quadratic_seconds`, a row of L seconds costs L + L² / `quadratic_seconds`. `quadratic_tokens` does the same for
    tokens.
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
                object.__setattr__(self, name, whole_number(f"batch_{name}", getattr(self, name), minimum=1))
        if self.pack and self.tokens and self.tokens < self.pack:
            raise SettingError(
                f"batch_tokens={self.tokens} is less than one sequence of pack={self.pack}. "
                f"Use batch_tokens={self.pack} or more."
            )
        for unit in UNITS:
            name = f"quadratic_{unit}"
            if getattr(self, name) is not None:
                object.__setattr__(self, name, real_number(name, getattr(self, name), above=0))
                if getattr(self, unit) is None:
                    raise SettingError(f"{name}= changes what a row costs under batch_{unit}=. Give batch_{unit}= too.")
        if self.pack and self.quadratic_tokens:
            raise SettingError("packed sequences all have one length, so quadratic_tokens= has no effect. Remove it.")

    def effective_costs(self, lengths: RowCosts) -> RowCosts:
        """Return the costs of rows of these lengths, with any quadratic term. The methods below take such costs."""

        def cost(length: Costs | None, quadratic: float | None) -> Costs | None:
            return length if length is None or quadratic is None else length + length * length / quadratic

        return RowCosts(cost(lengths.seconds, self.quadratic_seconds), cost(lengths.tokens, self.quadratic_tokens))

    @property
    def sequences(self) -> float:
        """The maximum number of packed sequences in a batch."""
        return min(self.rows or np.inf, self.tokens // self.pack if self.tokens and self.pack else np.inf)

    def needs(self, *, shuffle: bool) -> Needs:
        """Return the units that a plan needs. A shuffled plan always needs one, because it buckets rows by length."""
        in_tokens = bool(self.tokens or self.pack)
        return Needs(seconds=self.seconds is not None or (shuffle and not in_tokens), tokens=in_tokens)

    def limits(self, seconds: Costs | None, tokens: Costs | None) -> list[tuple[Costs, float]]:
        """Return the costs and the limit for each unit that has a limit."""
        max_tokens = self.pack * self.sequences if self.pack else self.tokens
        bounds = (("seconds", seconds, self.seconds), ("tokens", tokens, max_tokens))
        return [(required_costs(unit, costs), limit) for unit, costs, limit in bounds if limit is not None]

    def cost(self, seconds: Costs | None, tokens: Costs | None) -> Costs | None:
        """Return each row's sort key: the largest fraction of a limit that it uses, or else its seconds."""
        fractions = [costs / limit for costs, limit in self.limits(seconds, tokens)]
        return np.asarray(np.max(fractions, axis=0)) if fractions else seconds

    def check(
        self,
        seconds: Costs | None,
        tokens: Costs | None,
        locate: Callable[[str, int], object],
        *,
        of_all_rows: bool = True,
    ) -> None:
        """Raise `OverBudget` if a single row exceeds the budget. The task reports rows that exceed `pack`.

        `locate(unit, index)` names the row that has the cost at that index. With `of_all_rows=False` the costs may be a
        sample, which must include the highest cost.
        """
        for unit, costs, limit in (("seconds", seconds, self.seconds), ("tokens", tokens, self.tokens)):
            if limit is None or (unit == "tokens" and self.pack):
                continue
            costs = required_costs(unit, costs)
            over = np.flatnonzero(costs > limit)
            if len(over):
                count = f"Rows over the budget: {len(over):,} of {len(costs):,}. " if of_all_rows else ""
                error = OverBudget(
                    f"{locate(unit, int(over[0]))}: it costs {costs[over[0]]:g} {unit}, more than "
                    f"batch_{unit}={limit:g}. {count}Use batch_{unit}={np.ceil(costs.max()):g} or more, or drop "
                    f"{'them' if of_all_rows else 'such rows'} with {self._filter_hint(unit, limit)}."
                )
                error.unit = unit
                error.min_budget = float(costs.max())
                raise error

    def _filter_hint(self, unit: str, limit: float) -> str:
        if quadratic := getattr(self, f"quadratic_{unit}"):
            length = quadratic * (math.sqrt(1 + 4 * limit / quadratic) - 1) / 2
            limit = math.floor(length) if unit == "tokens" else math.floor(100 * length) / 100
        how = f"task.within_limits(corpus, batch_{unit}={limit:g})"
        if unit == "seconds":
            return f"corpus.filter(max_seconds={limit:g}) or, if a row costs more than its duration, {how}"
        return how


def as_costs(unit: str, values: LazyCosts, rows: int) -> Costs | None:
    """Return `values` as one finite, non-negative number for each row."""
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
    """Return the costs of all variants together. Each known unit is shaped (variants, rows)."""

    def unit(by_variant: list[Costs | None]) -> Costs | None:
        known = [costs for costs in by_variant if costs is not None]
        if not known:
            return None
        return known[0][None] if len(known) == 1 else np.stack(known)  # a view avoids a copy

    return RowCosts(unit([variant.seconds for variant in variants]), unit([variant.tokens for variant in variants]))


def required_costs(unit: str, costs: Costs | None) -> Costs:
    """Return `costs`, or raise an error if the rows have no costs in `unit`."""
    if costs is None:
        raise SettingError(f"batch_{unit}= is set, but these rows have no length in {unit}. Use another budget.")
    return costs
