"""Building the order of epochs from a corpus and its rows' costs."""

import logging
from collections.abc import Sequence

import numpy as np

from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.plan.budget import Budget, Costs, RowCosts
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.epochs.full_batches import FullBatches
from wavefeed.plan.epochs.schedule import EpochInputs, SourceQuotas
from wavefeed.plan.epochs.windows import ShardGroups
from wavefeed.tables.mixture import Quota
from wavefeed.tables.view import View

_log = logging.getLogger("wavefeed")
NO_ROWS = "there are no rows to make batches of. Check whether a filter has removed them all."


def epochs_of(
    rows: View | int,
    costs: RowCosts,
    budget: Budget,
    *,
    shuffle: bool,
    seed: int,
    shortest_first: bool = False,
    bucket: bool = True,
    drop_last: bool = False,
    durations: Costs | None = None,
    variants: Sequence[RowCosts] = (),
    quotas: Sequence[Quota] | None = None,
) -> EpochOrder:
    """Return the order of epochs, or raise `OverBudget` if a single row exceeds the budget.

    Args:
        rows: A corpus's view, or a number of rows if there is no corpus.
        costs: The costs that `budget.needs` asks for.
        durations: The seconds by which a mixture weights its rows, in place of the rows' durations.
        variants: The costs of each variant of the rows, such as a speed.
        quotas: Quotas to use in place of the mixture's.
    """
    seed = whole_number("seed", seed, minimum=0)
    view = None if isinstance(rows, int) else rows
    count = rows if isinstance(rows, int) else len(rows)
    mixture = None if view is None else _source_quotas(view, durations, quotas, shuffle)
    if not count or (mixture and not any(quota.rows for quota in mixture.quotas)):
        raise Error(NO_ROWS)
    costs = budget.effective_costs(costs)
    variants = list(map(budget.effective_costs, variants))
    budget.check(*costs, locate=lambda unit, row: f"row {row}" if view is None else view.place(row))
    groups = None if view is None else _shard_groups(view)
    if not bucket:
        if shortest_first:
            raise SettingError("bucket=False keeps rows unsorted, but shortest_first= sorts them. Remove one of them.")
        check_not_packed(budget)
        costs = _all_as_longest(costs)
        variants = [costs] * len(variants)
    has_random_starts = view is not None and view.has_random_starts
    inputs = EpochInputs(
        count, costs, budget, bool(shuffle), seed, mixture, groups, variants, has_random_starts, shortest_first
    )
    order = FullBatches if drop_last else EpochOrder
    return order(inputs, "" if view is None else view.fingerprint())


def check_not_packed(budget: Budget) -> None:
    """Raise an error if the budget packs rows. Call this only for `bucket=False`."""
    if budget.pack:
        raise SettingError("bucket=False keeps rows unsorted, but pack= sorts them. Remove one of them.")


def _all_as_longest(costs: RowCosts) -> RowCosts:
    """Return costs in which every row is as long as the longest, so that any rows fit a batch of one fixed size."""
    return RowCosts._make(None if unit is None else np.full(len(unit), unit.max()) for unit in costs)


def _source_quotas(
    view: View, durations: Costs | None, quotas: Sequence[Quota] | None, shuffle: bool
) -> SourceQuotas | None:
    """Return the quotas, or None if the corpus is not a mixture. Without `shuffle`, the weights are ignored."""
    mixture = view.mixture
    if mixture is None:
        return None
    if quotas is None and not shuffle:
        mixture = mixture.unweighted()
    if durations is None and mixture.needs_seconds:
        durations = view.durations()
    if quotas is None:
        quotas = mixture.quotas(view.numbers(), durations)
        if summary := _summary_of(quotas):
            _log.warning("%s", summary)
    return SourceQuotas(quotas, durations if mixture.by == "seconds" else None)


def _summary_of(quotas: Sequence[Quota]) -> str:
    """Return a few sentences on how an epoch differs from one pass over all rows, for any number of sources."""
    sentences = []
    rows = sum(len(quota.positions) for quota in quotas)
    unused = sum(max(0, len(quota.positions) - quota.rows) for quota in quotas if quota.rows)
    if unused:
        sentences.append(
            f"An epoch of this mixture omits {unused:,} of its {rows:,} rows ({unused / rows:.0%}), which "
            "come in later epochs."
        )
    if unweighted := sum(len(quota.positions) for quota in quotas if not quota.rows):
        sentences.append(f"{unweighted:,} rows have a weight of 0, and are never used.")
    if repeating := [quota for quota in quotas if quota.rows > len(quota.positions)]:
        repeats = sum(quota.rows - len(quota.positions) for quota in repeating)
        name, positions, taken = max(repeating, key=lambda quota: quota.rows / len(quota.positions))
        others = f", the most of {len(repeating):,} sources that repeat" if len(repeating) > 1 else ""
        sentences.append(
            f"Repeats are {repeats / sum(quota.rows for quota in quotas):.0%} of an epoch's rows. The source {name!r} "
            f"repeats: an epoch takes its {len(positions)} rows {taken / len(positions):.3g} times{others}."
        )
    if empty := [quota.name for quota in quotas if not len(quota.positions)]:
        sentences.append(describe_empty_sources(empty))
    return " ".join([*sentences, "corpus.sources lists each source."]) if sentences else ""


def describe_empty_sources(names: Sequence[str]) -> str:
    others = f" Other empty sources: {len(names) - 1:,}." if len(names) > 1 else ""
    return f"The source {names[0]!r} has no rows left, so its weight goes to the other sources.{others}"


def _shard_groups(view: View) -> ShardGroups | None:
    """Return each row's group in its shard, or None for a corpus without shards."""
    if not any(table.origin.summary.group_bytes for table in view.tables):
        return None
    of_rows = np.full(len(view), -1)
    sizes: list[int] = []
    for part in view.parts(by_slot=True):
        if part.table.origin.summary.group_bytes:
            groups = part.table.groups(part.numbers)
            of_rows[part.positions] = np.where(groups < 0, -1, groups + len(sizes))
            sizes += part.table.origin.summary.group_bytes
    return ShardGroups(of_rows, np.array(sizes))
