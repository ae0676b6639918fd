"""Limits on the size of a row. A row over a limit is an error before training, and is never truncated."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, warn
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.problems import Problem
from wavefeed.timeline.windows import PREVIOUS_TEXT


class Limit(NamedTuple):
    """A model's limit on one size of a row, together with each row's size. `Task.length_limits` returns a list of them.

    For example, `Limit(corpus.durations, 30, "seconds")` allows rows of up to 30 s. A loader raises an error for a
    longer row, and `Task.within_limits` drops it.
    """

    sizes: ArrayLike
    """The size of each row of the corpus."""
    most: float
    """The maximum size that is allowed."""
    unit: str
    """The name of the unit in messages, such as `"tokens"`."""


def check_limits(limits: Iterable[Limit], corpus: Corpus) -> None:
    """Raise an error that names the first row over a limit."""
    for limit in limits:
        sizes = _sizes(limit, corpus)
        over = np.flatnonzero(sizes > limit.most)
        if len(over):
            cause = _too_long(sizes[over[0]], limit.most, limit.unit)
            count = f"Rows over this limit: {len(over):,} of {len(corpus):,}."
            if limit.unit == "seconds" and SEGMENTS in corpus.columns and PREVIOUS_TEXT not in corpus.columns:
                count += f" To use long recordings, cut them between segments with corpus.windows({limit.most:g})."
            raise Problem(corpus.view.place(int(over[0])), f"{cause} {count}").as_error()


def rows_within(limits: Iterable[Limit], corpus: Corpus) -> Corpus:
    """Return the rows that are within all `limits`. For each limit, a warning counts the dropped rows."""
    kept = np.ones(len(corpus), bool)
    for limit in limits:
        over = kept & (_sizes(limit, corpus) > limit.most)
        if over.any():
            message = f"Dropped {over.sum():,} of {len(corpus):,} rows, which have over {limit.most:g} {limit.unit}."
            warn(message)
        kept &= ~over
    return corpus.select(kept)


def check_length(size: int, max_size: int | None, unit: str = "tokens") -> None:
    """Raise an error if one example is too long. Its true length may differ from the estimate."""
    if max_size is not None and size > max_size:
        raise Error(_too_long(size, max_size, unit))


def _sizes(limit: Limit, corpus: Corpus) -> NDArray[Any]:
    sizes = np.asarray(limit.sizes)
    if sizes.shape != (len(corpus),):
        raise SettingError(f"a limit's sizes must be one number for each of {len(corpus):,} rows, not {sizes.shape}.")
    return sizes


def _too_long(size: float, max_size: float, unit: str) -> str:
    return (
        f"it has {size:g} {unit}, but the limit is {max_size:g}, and nothing is cut. "
        "Drop such rows with corpus = task.within_limits(corpus)."
    )
