"""Kernels: compiled by numba on their first call, and kept on disk for later processes."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])

primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
"""For an operation that is written in LLVM's own terms."""


def compiled(function: _Function) -> _Function:
    """No access is bounds-checked."""
    # numba would notice a change to the function's own file only, and not to the files of those that it calls.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A part of a kernel, compiled anew at each call, so that its constant arguments are known."""
    return cast(_Function, numba.njit(inline="always", error_model="numpy")(function))


@cache
def _checksum(folder: Path) -> int:
    sources = [Path(__file__).with_name("lanes.py"), *sorted(folder.glob("*.py"))]
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))
