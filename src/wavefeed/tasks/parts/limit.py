"""How much a model takes. A row past a limit is refused before training, and never cut."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, warn
from wavefeed.faults import Fault
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.timeline.windows import PREVIOUS_TEXT


class Limit(NamedTuple):
    """The most that a model takes of something, and how much of it each row has. See `Task.length_limits`."""

    sizes: ArrayLike
    """One number for each row."""
    most: float
    unit: str
    """For messages, such as "tokens"."""


def refuse_rows_past(limits: Iterable[Limit], corpus: Corpus) -> None:
    for limit in limits:
        sizes = _sizes(limit, corpus)
        over = np.flatnonzero(sizes > limit.most)
        if len(over):
            cause = _too_long(sizes[over[0]], limit.most, limit.unit)
            count = f"Rows over this limit: {len(over):,} of {len(corpus):,}."
            if limit.unit == "seconds" and SEGMENTS in corpus.columns and PREVIOUS_TEXT not in corpus.columns:
                count += f" To use long recordings, cut them between segments with corpus.windows({limit.most:g})."
            raise Fault(corpus.view.place(int(over[0])), f"{cause} {count}").as_error()


def rows_within(limits: Iterable[Limit], corpus: Corpus) -> Corpus:
    """The rows that are past none of `limits`. A warning counts those that each leaves out."""
    kept = np.ones(len(corpus), bool)
    for limit in limits:
        over = kept & (_sizes(limit, corpus) > limit.most)
        if over.any():
            message = f"Left out {over.sum():,} of {len(corpus):,} rows, for having over {limit.most:g} {limit.unit}."
            warn(message)
        kept &= ~over
    return corpus.select(kept)


def check_length(size: int, most: int | None, unit: str = "tokens") -> None:
    """The same check for one example, whose true length may differ from the estimate."""
    if most is not None and size > most:
        raise Error(_too_long(size, most, unit))


def _sizes(limit: Limit, corpus: Corpus) -> NDArray[Any]:
    sizes = np.asarray(limit.sizes)
    if sizes.shape != (len(corpus),):
        raise SettingError(f"a limit's sizes must be one number for each of {len(corpus):,} rows, not {sizes.shape}.")
    return sizes


def _too_long(size: float, most: float, unit: str) -> str:
    return (
        f"it has {size:g} {unit}, but the limit is {most:g}, and nothing is cut. "
        "Leave such rows out with corpus = task.within_limits(corpus)."
    )
