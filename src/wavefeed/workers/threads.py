"""How many cores there are, and how work is held to one math thread.

Sums come out differently on different numbers of threads, so work must run on one wherever it runs.
"""

import os
from contextlib import AbstractContextManager
from functools import cached_property
from typing import cast

from threadpoolctl import ThreadpoolController

ONE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OneThread:
    """Holds this process's OpenMP and BLAS to one thread for the length of a block, then restores them."""

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __call__(self) -> AbstractContextManager[object]:
        return cast(AbstractContextManager[object], self._libraries.limit(limits=1))
