"""How much a model takes. A row past a limit is refused before training, and never cut."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error


class Limit(NamedTuple):
    sizes: NDArray[Any]
    """One for each row."""
    most: float
    unit: str


def refuse_rows_past(limits: list[Limit], corpus: Corpus) -> list[Limit]:
    """Return `limits`, so that their sizes can serve as costs."""
    for sizes, most, unit in limits:
        if len(over := np.flatnonzero(sizes > most)):
            raise Error(
                f"{corpus._place(int(over[0]))}: {_too_long(sizes[over[0]], most, unit)} "
                f"Rows over this limit: {len(over):,} of {len(corpus):,}."
            )
    return limits


def check_length(size: int, most: int | None, unit: str = "tokens") -> None:
    """The same check for one example, whose true length may differ from the estimate."""
    if most is not None and size > most:
        raise Error(_too_long(size, most, unit))


def _too_long(size: float, most: float, unit: str) -> str:
    return (
        f"it has {size:g} {unit}, but the limit is {most:g}, and nothing is cut. "
        "Leave such rows out with corpus = task.within_limits(corpus)."
    )
