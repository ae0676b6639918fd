"""Asking a task for the costs of a corpus's rows, and optionally skipping rows whose costs cannot be found."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError
from wavefeed.plan.budget import Budget, Costs, Needs, RowCosts, stacked
from wavefeed.problems import BadRows, Problem
from wavefeed.tasks.task import Task, check_task_on_corpus


class TaskCosts(NamedTuple):
    """The costs of a corpus's rows under one task."""

    max_costs: RowCosts
    """Each row's maximum cost over all variants."""
    variants: list[RowCosts]
    """The costs of each variant. Empty if all variants cost the same: each row's generator then chooses one."""
    durations: Costs | None = None
    """The rows' durations, if a mixture is weighted by them."""
    variant_count: int = 0


def planned_costs(
    corpus: Corpus, task: Task, budget: Budget, *, skip: bool, with_durations: bool = False, **options: Any
) -> tuple[TaskCosts, dict[int, Problem]]:
    """Return the costs that a plan needs and, with `skip`, the problem of each known bad row, by its index.

    A bad row stays in the plan, at the median cost, so that one rank counts it as skipped in each epoch.
    """
    mixture = corpus.view.mixture
    needs_durations = mixture and mixture.needs_seconds and (options["shuffle"] or with_durations)
    is_sorted = bool(options["shuffle"] or options["shortest_first"])

    def find(rows: Corpus) -> TaskCosts:
        durations = rows.durations if needs_durations else None
        check_task_on_corpus(task, rows)
        return _costs(task, budget.needs(shuffle=is_sorted), is_sorted, rows)._replace(durations=durations)

    return _skipping_bad_rows(corpus, find) if skip else (find(corpus), {})


def stream_costs(
    corpus: Corpus, task: Task, needs: Needs, *, skip: bool, check_limits: bool = True
) -> tuple[TaskCosts, dict[int, Problem]]:
    """Like `planned_costs`, but always return the variants, so that all parts of a corpus have the same number.

    With `check_limits=False`, rows that exceed the task's limits raise no error.
    """

    def find(rows: Corpus) -> TaskCosts:
        if check_limits:
            check_task_on_corpus(task, rows)
        return _costs(task, needs, True, rows, keep_equal=True)

    return _skipping_bad_rows(corpus, find) if skip else (find(corpus), {})


def all_lengths(corpus: Corpus, task: Task, *, varied: bool, skip: bool) -> list[Costs]:
    """Return the rows' seconds and tokens, as far as they can be found, each shaped (variants, rows)."""
    lengths = []
    for needs in (Needs(seconds=True, tokens=False), Needs(seconds=False, tokens=True)):
        find = partial(_costs, task, needs, varied, keep_equal=True)
        with suppress(Error):  # a length that no budget needs may not exist
            costs = _skipping_bad_rows(corpus, find)[0] if skip else find(corpus)
            lengths += [unit for unit in stacked(costs.variants or [costs.max_costs]) if unit is not None]
    return lengths


def _costs(task: Task, needs: Needs, varied: bool, corpus: Corpus, *, keep_equal: bool = False) -> TaskCosts:
    def checked(costs: Any) -> RowCosts:
        if not isinstance(costs, tuple) or len(costs) != 2:
            raise SettingError(f"{type(task).__name__}.costs must return a pair: (seconds, tokens).")
        return RowCosts.of(*costs, needs, len(corpus))

    max_costs = checked(task.costs(corpus))
    of_variants = task.variant_costs(corpus)
    variants = list(map(checked, of_variants)) if varied else []
    if variants and not keep_equal and all(unit is None or (unit == unit[0]).all() for unit in stacked(variants)):
        variants = []
    return TaskCosts(max_costs, variants, variant_count=len(of_variants))


def _skipping_bad_rows(corpus: Corpus, find: Callable[[Corpus], TaskCosts]) -> tuple[TaskCosts, dict[int, Problem]]:
    """Return the costs that `find` gives, with the median for bad rows, and the bad rows' problems by index."""
    view = corpus.view.collecting_problems()
    numbers = view.numbers()
    good = np.ones(len(view), bool)
    bad: dict[int, Problem] = {}
    while True:
        try:
            found = find(Corpus(view.where(good) if bad else view))
            break
        except BadRows as bad_rows:
            indexes = np.flatnonzero(good & np.isin(numbers, list(bad_rows.by_number)))
            bad |= {index: bad_rows.by_number[numbers[index]] for index in indexes.tolist()}
            good[indexes] = False
            if not len(indexes) or not good.any():
                raise
    if not bad:
        return found, bad
    max_costs, *variants = (
        RowCosts(_filled_with_median(costs.seconds, good), _filled_with_median(costs.tokens, good))
        for costs in (found.max_costs, *found.variants)
    )
    return TaskCosts(max_costs, variants, _filled_with_median(found.durations, good), found.variant_count), bad


def _filled_with_median(costs: Costs | None, good: NDArray[np.bool_]) -> Costs | None:
    """Return costs for all rows: `costs` for the `good` rows, and their median for the others."""
    if costs is None:
        return None
    whole = np.full(len(good), np.sort(costs)[len(costs) // 2])
    whole[good] = costs
    return whole
