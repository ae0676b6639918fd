"""From a corpus and its rows' costs to the arrays that an order is made from."""

import logging
from collections.abc import Sequence

import numpy as np

from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.plan.budget import Budget, Costs, RowCosts
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.epochs.full_batches import FullBatches
from wavefeed.plan.epochs.schedule import Inputs, Shares
from wavefeed.plan.epochs.windows import Groups
from wavefeed.tables.mixture import Quota
from wavefeed.tables.view import View

_log = logging.getLogger("wavefeed")
NO_ROWS = "there are no rows to make batches of. Has a filter left them all out?"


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
    """The epochs over a corpus, or over so many rows of no corpus. A row that exceeds the budget alone is refused.

    Args:
        costs: Those that `budget.needs`.
        durations: What a mixture is to weigh its rows by, in place of their own.
        variants: The costs of each variant of the rows, such as a speed.
        quotas: Those to use in place of the mixture's.
    """
    seed = whole_number("seed", seed, least=0)
    view = None if isinstance(rows, int) else rows
    count = rows if isinstance(rows, int) else len(rows)
    shares = None if view is None else _shares_of(view, durations, quotas, shuffle)
    if not count or (shares and not any(quota.rows for quota in shares.quotas)):
        raise Error(NO_ROWS)
    costs = budget.charged(costs)
    variants = list(map(budget.charged, variants))
    budget.check(*costs, place=lambda unit, row: f"row {row}" if view is None else view.place(row))
    groups = None if view is None else _groups_of(view)
    if not bucket:
        if shortest_first:
            raise SettingError("bucket=False keeps rows unsorted, but shortest_first= sorts them. Leave one out.")
        refuse_unsorted_packing(budget)
        costs = _levelled(costs)
        variants = [costs] * len(variants)
    has_random_starts = view is not None and view.has_random_starts
    inputs = Inputs(
        count, costs, budget, bool(shuffle), seed, shares, groups, variants, has_random_starts, shortest_first
    )
    order = FullBatches if drop_last else EpochOrder
    return order(inputs, "" if view is None else view.fingerprint())


def refuse_unsorted_packing(budget: Budget) -> None:
    if budget.pack:
        raise SettingError("bucket=False keeps rows unsorted, but packing sorts them. Leave one of the two out.")


def _levelled(costs: RowCosts) -> RowCosts:
    """Costs by which every row is as long as the longest. Any rows may then meet, in batches of one size."""
    return RowCosts._make(None if own is None else np.full(len(own), own.max()) for own in costs)


def _shares_of(view: View, durations: Costs | None, quotas: Sequence[Quota] | None, shuffle: bool) -> Shares | None:
    """None for a corpus that is no mixture. Unless it is shuffled, every row comes once, whatever the weights."""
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
    return Shares(quotas, durations if mixture.by == "seconds" else None)


def _summary_of(quotas: Sequence[Quota]) -> str:
    """How an epoch differs from one pass over all rows, in a few sentences however many the sources are."""
    sentences = []
    rows = sum(len(quota.positions) for quota in quotas)
    left_out = sum(max(0, len(quota.positions) - quota.rows) for quota in quotas if quota.rows)
    if left_out:
        sentences.append(
            f"An epoch of this mixture leaves out {left_out:,} of its {rows:,} rows ({left_out / rows:.0%}), which "
            "come in later epochs."
        )
    if unweighted := sum(len(quota.positions) for quota in quotas if not quota.rows):
        sentences.append(f"{unweighted:,} rows have a weight of 0, and never come.")
    if repeating := [quota for quota in quotas if quota.rows > len(quota.positions)]:
        repeats = sum(quota.rows - len(quota.positions) for quota in repeating)
        name, places, taken = max(repeating, key=lambda quota: quota.rows / len(quota.positions))
        others = f", the most of {len(repeating):,} that do" if len(repeating) > 1 else ""
        sentences.append(
            f"Repeats are {repeats / sum(quota.rows for quota in quotas):.0%} of an epoch's rows. The source {name!r} "
            f"repeats: an epoch takes its {len(places)} rows {taken / len(places):.3g} times{others}."
        )
    if empty := [quota.name for quota in quotas if not len(quota.positions)]:
        sentences.append(of_empty_sources(empty))
    return " ".join([*sentences, "corpus.sources lists each source."]) if sentences else ""


def of_empty_sources(names: Sequence[str]) -> str:
    others = f" Nor have {len(names) - 1:,} more." if len(names) > 1 else ""
    return f"The source {names[0]!r} has no rows left, so the others take its share.{others}"


def _groups_of(view: View) -> Groups | None:
    """None for a corpus without shards."""
    if not any(table.origin.summary.group_bytes for table in view.tables):
        return None
    of_rows = np.full(len(view), -1)
    sizes: list[int] = []
    for part in view.parts(by_slot=True):
        if part.table.origin.summary.group_bytes:
            own = part.table.groups(part.numbers)
            of_rows[part.positions] = np.where(own < 0, -1, own + len(sizes))
            sizes += part.table.origin.summary.group_bytes
    return Groups(of_rows, np.array(sizes))
