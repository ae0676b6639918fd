"""From a mixed corpus to what its plan needs."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.mixture import Quota
from wavefeed.plan.budget import Costs
from wavefeed.plan.epochs.windows import Groups

_log = logging.getLogger("wavefeed")


class Shares(NamedTuple):
    quotas: Sequence[Quota]
    seconds: Costs | None
    """Each row's duration, if the shares are of seconds."""


def shares_of(corpus: Corpus, seconds: Costs | None = None) -> Shares | None:
    """None for a corpus that is no mixture. Sources that repeat or are empty are logged."""
    if corpus._mixture is None:
        return None
    if seconds is None and corpus._mixture.needs_seconds:
        seconds = corpus.durations
    quotas = corpus._quotas(seconds)
    for name, places, rows in quotas:
        if not len(places):
            _log.warning("The source %r has no rows left, so the others take its share.", name)
        elif rows > len(places):
            _log.warning(
                "The source %r repeats: an epoch takes its %d rows %.3g times.", name, len(places), rows / len(places)
            )
    return Shares(quotas, seconds if corpus._mixture.by == "seconds" else None)


def groups_of(corpus: Corpus) -> Groups | None:
    """None for a corpus without shards."""
    if not any(table.summary.group_bytes for table in corpus._stack.tables):
        return None
    of_rows, sizes = np.full(len(corpus), -1), list[int]()
    for table, where, rows in corpus._stack.parts(corpus._numbers()):
        if (groups := table.groups()) is not None:
            of_rows[where] = np.where(groups[rows] < 0, -1, groups[rows] + len(sizes))
            sizes += table.summary.group_bytes
    return Groups(of_rows, np.array(sizes))
