"""CMVN statistics of prepared frames."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.prepared import length_column
from wavefeed.errors import SettingError
from wavefeed.features.cmvn import Cmvn
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.work.work import Values
from wavefeed.progress import progress
from wavefeed.storage.access import Location
from wavefeed.storage.arrays import array_at
from wavefeed.storage.destination import Destination
from wavefeed.storage.files import is_slow
from wavefeed.workers.threads import in_threads

_JOB_ROWS = 1000


def cmvn_of(out: Destination, rows: Iterable[Values], count: int, column: str, engine: Engine) -> Cmvn:
    """Over every frame of `count` rows. They are read back, as a rerun may have added or removed some."""
    arrays = ((out.location(row[column]), row[length_column(column)]) for row in rows)
    jobs = iter(lambda: list(islice(arrays, _JOB_ROWS)), [])
    total: Any = 0
    with progress("CMVN", -(-count // _JOB_ROWS)) as advance:
        for sums in engine.map(_Summing(), jobs, -(-count // _JOB_ROWS), heavy=False):
            total = total + sums
            advance(1)
    return Cmvn.of_sums(total[1], total[2], total[0, 0])


class _Summing:
    def __call__(self, arrays: list[tuple[Location, int]]) -> NDArray[np.float64]:
        """The frames' count, sums and sums of squares, shaped (3, width)."""
        total: Any = 0
        for sums in (in_threads if is_slow(arrays[0][0]) else map)(_sums, arrays):
            total = total + sums
        return np.asarray(total)


def _sums(array: tuple[Location, int]) -> NDArray[np.float64]:
    frames = array_at(array[0], "frames").astype(np.float64)
    if frames.ndim != 2:
        raise SettingError(f"cmvn=True needs arrays shaped (frames, width), not {frames.shape}.")
    frames = frames[: array[1]]
    return np.array([np.full(frames.shape[1], len(frames)), frames.sum(axis=0), np.square(frames).sum(axis=0)])
