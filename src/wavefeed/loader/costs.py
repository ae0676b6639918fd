"""A corpus and a task, made into a schedule, with or without rows whose costs cannot be found."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, Faults, SettingError
from wavefeed.plan.budget import Budget, Costs, as_costs
from wavefeed.plan.epochs.schedule import Schedule, stacked
from wavefeed.plan.shares import groups_of, shares_of
from wavefeed.tasks.task import Task

_UNITS = ("seconds", "tokens")
_Finder = Callable[[Corpus], list[Costs | None]]


def planned(
    corpus: Corpus, task: Task, budget: Budget, *, shuffle: bool, seed: int, skip: bool
) -> tuple[Schedule, dict[int, str]]:
    """The schedule and, with `skip`, the place and cause of each row that is known to be bad.

    Such a row keeps a place in the plan, at a typical cost, so that one rank counts it in each epoch.
    """
    needs = budget.needs(shuffle=bool(shuffle))
    weighs = corpus._mixture is not None and corpus._mixture.needs_seconds

    def find(rows: Corpus) -> list[Costs | None]:
        return [rows.durations if weighs else None, *task_costs(task, rows, needs, varied=bool(shuffle))]

    (durations, seconds, tokens, *variants), bad = despite_faults(corpus, find) if skip else (find(corpus), {})
    shares = shares_of(corpus, durations)
    schedule = Schedule(
        len(corpus),
        seconds,
        tokens,
        budget,
        shuffle=shuffle,
        seed=seed,
        place=corpus._place,
        shares=shares,
        groups=groups_of(corpus),
        variants=_differing(variants),
    )
    return schedule, bad


def all_lengths(corpus: Corpus, task: Task, *, varied: bool, skip: bool) -> list[Costs]:
    """The rows' seconds and tokens as far as they can be found, each shaped (variants, rows)."""
    lengths = []
    for wanted in ((True, False), (False, True)):
        with suppress(Error):  # a length that no budget needs may not exist
            find = partial(task_costs, task, wanted=wanted, varied=varied)
            found = (despite_faults(corpus, find)[0] if skip else find(corpus))[2 * varied :]
            lengths += [costs for costs in stacked(_pairs(found)) if costs is not None]
    return lengths


def task_costs(task: Task, corpus: Corpus, wanted: tuple[bool, bool], *, varied: bool) -> list[Costs | None]:
    """The rows' seconds and tokens, each if it is wanted and the task has it; with `varied`, then each variant's."""
    found = []
    for variant in [task, *(task._variants() if varied else ())]:
        costs = variant.costs(corpus)
        if not isinstance(costs, tuple) or len(costs) != 2:
            raise SettingError(f"{type(task).__name__}.costs must return a pair: (seconds, tokens).")
        for unit, lazy, want in zip(_UNITS, costs, wanted, strict=True):
            found.append(as_costs(unit, lazy if want else None, len(corpus)))
    return found


def _pairs(found: list[Costs | None]) -> list[list[Costs | None]]:
    return [found[first : first + 2] for first in range(0, len(found), 2)]


def _differing(found: list[Costs | None]) -> list[list[Costs | None]]:
    """The variants, unless they all cost the same. The plan then leaves the choice to each row's generator."""
    pairs = _pairs(found)
    return pairs if any(costs is not None and (costs != costs[0]).any() for costs in stacked(pairs)) else []


def despite_faults(corpus: Corpus, find: _Finder) -> tuple[list[Costs | None], dict[int, str]]:
    """`find` of the rows that allow it, with the median for the others, and those others' causes by their places."""
    good, bad, numbers = np.ones(len(corpus), bool), dict[int, str](), corpus._numbers()
    while True:
        try:
            found = find(replace(corpus._where(good) if bad else corpus, _thorough=True))
            break
        except Faults as faults:
            places = np.flatnonzero(good & np.isin(numbers, list(faults.causes)))
            bad |= {int(place): faults.causes[numbers[place]] for place in places}
            good[places] = False
            if not (len(places) and good.any()):
                raise
    for which, costs in enumerate(found):
        if bad and costs is not None:
            found[which] = whole = np.full(len(corpus), np.sort(costs)[len(costs) // 2])
            whole[good] = costs
    return found, bad
