"""A corpus and a task, made into a schedule, with or without rows whose costs cannot be found."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Faults, SettingError
from wavefeed.plan.budget import Budget, Costs, as_costs
from wavefeed.plan.schedule import Schedule
from wavefeed.plan.shares import shares_of
from wavefeed.plan.windows import groups_of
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
        return [*task_costs(task, rows, needs), rows.durations if weighs else None]

    (seconds, tokens, durations), bad = despite_faults(corpus, find) if skip else (find(corpus), {})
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
    )
    return schedule, bad


def task_costs(task: Task, corpus: Corpus, wanted: tuple[bool, bool]) -> list[Costs | None]:
    """The rows' seconds and tokens, each if it is wanted and the task has it."""
    costs = task.costs(corpus)
    if not isinstance(costs, tuple) or len(costs) != 2:
        raise SettingError(f"{type(task).__name__}.costs must return a pair: (seconds, tokens).")
    return [
        as_costs(unit, lazy if want else None, len(corpus))
        for unit, lazy, want in zip(_UNITS, costs, wanted, strict=True)
    ]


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
