"""From a corpus and its rows' costs to the arrays that an order is made from."""

import logging
from collections.abc import Sequence

import numpy as np

from wavefeed.corpus.view import View
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.plan.budget import Budget, Costs, RowCosts
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.epochs.full_batches import FullBatches
from wavefeed.plan.epochs.schedule import Inputs, Shares
from wavefeed.plan.epochs.windows import Groups

_log = logging.getLogger("wavefeed")
NO_ROWS = "there are no rows to make batches of. Has a filter left them all out?"


def epochs_of(
    rows: View | int,
    costs: RowCosts,
    budget: Budget,
    *,
    shuffle: bool,
    seed: int,
    bucket: bool = True,
    drop_last: bool = False,
    durations: Costs | None = None,
    variants: Sequence[RowCosts] = (),
) -> EpochOrder:
    """The epochs over a corpus, or over so many rows of no corpus. A row that exceeds the budget alone is refused.

    Args:
        costs: Those that `budget.needs`.
        durations: What a mixture is to weigh its rows by, in place of their own.
        variants: The costs of each variant of the rows, such as a speed.
    """
    seed = whole_number("seed", seed, least=0)
    view = None if isinstance(rows, int) else rows
    count = rows if isinstance(rows, int) else len(rows)
    shares = None if view is None else _shares_of(view, durations)
    if not count or (shares and not any(quota.rows for quota in shares.quotas)):
        raise Error(NO_ROWS)
    costs = budget.charged(costs)
    variants = list(map(budget.charged, variants))
    budget.check(*costs, place=lambda unit, row: f"row {row}" if view is None else view.place(row))
    groups = None if view is None else _groups_of(view)
    if not bucket:
        refuse_unsorted_packing(budget)
        costs = _levelled(costs)
        variants = [costs] * len(variants)
    has_random_starts = view is not None and view.has_random_starts
    inputs = Inputs(count, costs, budget, bool(shuffle), seed, shares, groups, variants, has_random_starts)
    order = FullBatches if drop_last else EpochOrder
    return order(inputs, "" if view is None else view.fingerprint())


def refuse_unsorted_packing(budget: Budget) -> None:
    if budget.pack:
        raise SettingError("bucket=False keeps rows unsorted, but packing sorts them. Leave one of the two out.")


def _levelled(costs: RowCosts) -> RowCosts:
    """Costs by which every row is as long as the longest. Any rows may then meet, in batches of one size."""
    return RowCosts._make(None if own is None else np.full(len(own), own.max()) for own in costs)


def _shares_of(view: View, durations: Costs | None) -> Shares | None:
    """None for a corpus that is no mixture. Sources that repeat or are empty are logged."""
    mixture = view.mixture
    if mixture is None:
        return None
    if durations is None and mixture.needs_seconds:
        durations = view.durations()
    quotas, *others = mixture.roundings(view.numbers(), durations)
    for name, places, rows in quotas:
        if not len(places):
            _log.warning("The source %r has no rows left, so the others take its share.", name)
        elif rows > len(places):
            times = rows / len(places)
            _log.warning("The source %r repeats: an epoch takes its %d rows %.3g times.", name, len(places), times)
    return Shares(quotas, durations if mixture.by == "seconds" else None, others)


def _groups_of(view: View) -> Groups | None:
    """None for a corpus without shards."""
    if not any(table.summary.group_bytes for table in view.tables):
        return None
    of_rows = np.full(len(view), -1)
    sizes: list[int] = []
    for part in view.parts():
        if part.table.summary.group_bytes:
            own = part.table.groups(part.numbers)
            of_rows[part.places] = np.where(own < 0, -1, own + len(sizes))
            sizes += part.table.summary.group_bytes
    return Groups(of_rows, np.array(sizes))
