"""Asking a task what a corpus's rows cost, with or without rows whose costs cannot be found."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError
from wavefeed.faults import Fault, Faults
from wavefeed.plan.budget import Budget, Costs, Needs, RowCosts, stacked
from wavefeed.tasks.task import Task, refuse_unfit


class TaskCosts(NamedTuple):
    """What the rows of a corpus cost under one task."""

    most: RowCosts
    """Whichever variant a row gets."""
    variants: list[RowCosts]
    """Those of each variant. Where all cost the same there are none, and each row's generator chooses one."""
    durations: Costs | None = None
    """Where a mixture is weighed by them."""
    variant_count: int = 0


def planned_costs(
    corpus: Corpus, task: Task, budget: Budget, *, skip: bool, with_durations: bool = False, **options: Any
) -> tuple[TaskCosts, dict[int, Fault]]:
    """The costs that a plan needs and, with `skip`, the fault of each row that is known to be bad, by its place.

    Such a row keeps a place in the plan, at a typical cost, so that one rank counts it in each epoch.
    """
    mixture = corpus.view.mixture
    needs_durations = mixture and mixture.needs_seconds and (options["shuffle"] or with_durations)
    is_sorted = bool(options["shuffle"] or options["shortest_first"])

    def find(rows: Corpus) -> TaskCosts:
        durations = rows.durations if needs_durations else None
        refuse_unfit(task, rows)
        return _costs(task, budget.needs(shuffle=is_sorted), is_sorted, rows)._replace(durations=durations)

    return _despite_faults(corpus, find) if skip else (find(corpus), {})


def stream_costs(
    corpus: Corpus, task: Task, needs: Needs, *, skip: bool, refusing: bool = True
) -> tuple[TaskCosts, dict[int, Fault]]:
    """As `planned_costs`, but always with the variants, so that all parts of a corpus have the same.

    Unless it is `refusing`, rows past the task's limits pass.
    """

    def find(rows: Corpus) -> TaskCosts:
        if refusing:
            refuse_unfit(task, rows)
        return _costs(task, needs, True, rows, keep_alike=True)

    return _despite_faults(corpus, find) if skip else (find(corpus), {})


def all_lengths(corpus: Corpus, task: Task, *, varied: bool, skip: bool) -> list[Costs]:
    """The rows' seconds and tokens as far as they can be found, each shaped (variants, rows)."""
    lengths = []
    for needs in (Needs(seconds=True, tokens=False), Needs(seconds=False, tokens=True)):
        find = partial(_costs, task, needs, varied, keep_alike=True)
        with suppress(Error):  # a length that no budget needs may not exist
            costs = _despite_faults(corpus, find)[0] if skip else find(corpus)
            lengths += [own for own in stacked(costs.variants or [costs.most]) if own is not None]
    return lengths


def _costs(task: Task, needs: Needs, varied: bool, corpus: Corpus, *, keep_alike: bool = False) -> TaskCosts:
    def checked(costs: Any) -> RowCosts:
        if not isinstance(costs, tuple) or len(costs) != 2:
            raise SettingError(f"{type(task).__name__}.costs must return a pair: (seconds, tokens).")
        return RowCosts.of(*costs, needs, len(corpus))

    most = checked(task.costs(corpus))
    of_variants = task.variant_costs(corpus)
    variants = list(map(checked, of_variants)) if varied else []
    if variants and not keep_alike and all(own is None or (own == own[0]).all() for own in stacked(variants)):
        variants = []
    return TaskCosts(most, variants, variant_count=len(of_variants))


def _despite_faults(corpus: Corpus, find: Callable[[Corpus], TaskCosts]) -> tuple[TaskCosts, dict[int, Fault]]:
    """`find` of the rows that allow it, with the median for the others, and those others' faults by their places."""
    view = corpus.view.thoroughly()
    numbers = view.numbers()
    good = np.ones(len(view), bool)
    bad: dict[int, Fault] = {}
    while True:
        try:
            found = find(Corpus(view.where(good) if bad else view))
            break
        except Faults as faults:
            places = np.flatnonzero(good & np.isin(numbers, list(faults.by_number)))
            bad |= {place: faults.by_number[numbers[place]] for place in places.tolist()}
            good[places] = False
            if not len(places) or not good.any():
                raise
    if not bad:
        return found, bad
    most, *variants = (
        RowCosts(_filled(own.seconds, good), _filled(own.tokens, good)) for own in (found.most, *found.variants)
    )
    return TaskCosts(most, variants, _filled(found.durations, good), found.variant_count), bad


def _filled(costs: Costs | None, good: NDArray[np.bool_]) -> Costs | None:
    """The costs of the `good` rows as those of all rows, with their median for the others."""
    if costs is None:
        return None
    whole = np.full(len(good), np.sort(costs)[len(costs) // 2])
    whole[good] = costs
    return whole
