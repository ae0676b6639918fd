"""Calling a kernel. It is compiled once for each processor type, and its machine code is cached on disk.

If a kernel cannot be compiled or loaded, `call` raises `Unavailable`, and the caller runs its fallback code.
"""

import fcntl
import os
import struct
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from wavefeed.errors import warn
from wavefeed.kernels import machine
from wavefeed.kernels.compiler_process import CompilerProcess
from wavefeed.kernels.object_file import Claimed, ObjectFile

_WARNING_BYTE = 1 << 60  # an offset in stderr, far beyond anything that is written


class Unavailable(Exception):
    """A kernel cannot be compiled or loaded (the user was warned), or the caller did not wait for it to compile."""


class Arguments:
    """Kernel arguments, packed as 64-bit words. An array becomes its address and shape, and a float a float64."""

    def __init__(self, *values: Any) -> None:
        words: list[int] = []
        kinds: list[str] = []
        for value in values:
            if isinstance(value, np.ndarray):
                if not (value.flags.c_contiguous and value.flags.aligned):
                    raise ValueError("a kernel takes contiguous, aligned arrays")
                address = value.__array_interface__["data"][0]
                words += (address, *value.shape)
                kinds.append(f"{value.dtype.str}{value.ndim}")
            elif isinstance(value, float):
                (bits,) = struct.unpack("q", struct.pack("d", value))
                words.append(bits)
                kinds.append("float")
            else:
                words.append(value)
                kinds.append("int")
        self.values = values
        self.words = struct.pack(f"{len(words)}q", *words)
        self.kinds = tuple(kinds)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, self.values


def _restored(*values: Any) -> Arguments:
    return Arguments(*(value.copy() if isinstance(value, np.ndarray) else value for value in values))


def call(name: str, *parts: Arguments, wait: bool = True) -> int:
    """Run the kernel `MODULE.FUNCTION` on the concatenated arguments, without the GIL, or raise `Unavailable`.

    With `wait=False`, that is also raised while the kernel compiles. Use it only if the fallback is bit-identical to
    the kernel, because no result may depend on whether compilation has finished.
    """
    entry = _kernel(name, parts).entry(wait=wait)
    return entry(b"".join([part.words for part in parts]))


def compile_ahead(name: str, *parts: Arguments) -> None:
    """Start compiling a kernel for `call`, unless any process has already compiled it or is compiling it.

    Only the types of the arguments matter, so arrays may be empty. This never waits, raises or warns.
    """
    _kernel(name, parts).compile_ahead()


def finish_compiles() -> None:
    """Wait for each kernel that this process has asked for, so that a benchmark does not measure a fallback."""
    for kernel in list(_kernels.values()):
        with suppress(Unavailable):
            kernel.entry(wait=True)


class _Kernel:
    """One kernel for one list of argument types, and the state of its compilation in this process."""

    def __init__(self, name: str, kinds: tuple[str, ...]) -> None:
        self._name = name
        self._kinds = kinds
        self._lock = threading.Lock()
        self._started = False
        self._compiler: CompilerProcess | None = None
        self._entry: machine.EntryPoint | None = None
        self._problem: str | None = None

    def compile_ahead(self) -> None:
        if self._started:
            return
        self._started = True
        with self._lock, suppress(Exception):  # a call tries again, and reports what fails then
            self._code(wait=False)

    def entry(self, *, wait: bool) -> machine.EntryPoint:
        if not self._is_done():
            self._started = True
            with self._lock:
                if not self._is_done():  # another thread may have loaded it meanwhile
                    self._load(wait=wait)
        if self._entry is None:
            raise Unavailable(self._problem or f"the kernel {self._name} is being compiled")
        return self._entry

    def forget_compiler(self) -> None:
        """Reset the state after a fork. A child can wait neither for its parent's threads nor for their compiler."""
        self._lock = threading.Lock()
        self._compiler = None

    def _is_done(self) -> bool:
        return self._entry is not None or self._problem is not None

    def _load(self, *, wait: bool) -> None:
        try:
            code = self._code(wait=wait)
            if code is not None:
                self._entry = machine.loaded(code)
        except Exception as error:  # a broken llvmlite may raise anything
            self._problem = f"the kernel {self._name} cannot be compiled or loaded: {error}"
            _warn_once(self._problem)

    def _code(self, *, wait: bool) -> bytes | None:
        """Return the machine code, from disk or a compiler. Without `wait`, return None while it is compiling."""
        if self._compiler is None:
            file = ObjectFile(self._name, self._kinds)
            code = file.read()
            if code is not None:
                return code
            try:
                with file.claimed(wait=wait) as claim:
                    code = file.read()  # the previous holder of the claim may have written it
                    if code is not None:
                        return code
                    self._compiler = CompilerProcess(self._name, self._kinds, claim)
            except Claimed:
                return None
        return self._compiler.code() if wait or self._compiler.has_ended() else None


_kernels: dict[tuple[str, tuple[str, ...]], _Kernel] = {}
_warned = threading.Lock()
"""The first thread that warns acquires this lock, and never releases it."""


def _kernel(name: str, parts: tuple[Arguments, ...]) -> _Kernel:
    kinds = sum((part.kinds for part in parts), ())
    key = (name, kinds)
    return _kernels.get(key) or _kernels.setdefault(key, _Kernel(name, kinds))


def _warn_once(problem: str) -> None:
    if _warned.acquire(blocking=False) and _is_first_on_stderr():
        warn(
            f"wavefeed runs slower code, because {problem}\n"
            "If `python -c 'import numba'` fails too, run `pip install --upgrade numba llvmlite`.",
            RuntimeWarning,
        )


def _is_first_on_stderr() -> bool:
    """Return whether no other live process with the same stderr, such as a worker or a rank, has warned.

    The first process locks a byte of that stream until it exits. This needs no writable folder.
    """
    try:
        fcntl.lockf(2, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _WARNING_BYTE)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # the stream cannot be locked
        return True
    return True


def _forget_compilers() -> None:
    for kernel in _kernels.values():
        kernel.forget_compiler()


os.register_at_fork(after_in_child=_forget_compilers)
