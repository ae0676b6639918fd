"""From a mixed corpus to what its plan needs."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.mixture import Quota
from wavefeed.plan.budget import Costs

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
