"""Calling a kernel. It is compiled once for each kind of processor, and its machine code is kept on disk.

Where a kernel cannot be compiled or loaded, `call` raises `Unavailable`, and the caller runs plain code instead.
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

_WARNING_BYTE = 1 << 60  # of stderr, far beyond what is ever written


class Unavailable(Exception):
    """A kernel cannot be compiled or loaded, and the user has been warned; or the caller did not wait for it."""


class Arguments:
    """Arrays, integers and floats as words. An array is its address and shape, and a float is a float64."""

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
    """Run `MODULE.FUNCTION` of this folder on these arguments in turn, without the GIL, or raise `Unavailable`.

    Without `wait`, that is also raised while the kernel compiles. Only a caller whose plain code gives the kernel's
    very bits may ask for this, as no result may depend on how far a compile has come.
    """
    entry = _kernel(name, parts).entry(wait=wait)
    return entry(b"".join([part.words for part in parts]))


def compile_ahead(name: str, *parts: Arguments) -> None:
    """Start the compile that `call` would wait for, unless it is done or under way in any process.

    Only the kinds of the arguments count, so arrays may be empty. This neither waits, raises nor warns.
    """
    _kernel(name, parts).compile_ahead()


def finish_compiles() -> None:
    """Wait for each kernel that this process has asked for, so that a timing is not of the code that stands in."""
    for kernel in list(_kernels.values()):
        with suppress(Unavailable):
            kernel.entry(wait=True)


class _Kernel:
    """One kernel for one list of kinds of arguments, as far as this process has come with it."""

    def __init__(self, name: str, kinds: tuple[str, ...]) -> None:
        self._name = name
        self._kinds = kinds
        self._lock = threading.Lock()
        self._begun = False
        self._compiler: CompilerProcess | None = None
        self._entry: machine.Entry | None = None
        self._fault: str | None = None

    def compile_ahead(self) -> None:
        if self._begun:
            return
        self._begun = True
        with self._lock, suppress(Exception):  # a call tries again, and reports what fails then
            self._code(wait=False)

    def entry(self, *, wait: bool) -> machine.Entry:
        if not self._is_settled():
            self._begun = True
            with self._lock:
                if not self._is_settled():  # another thread may have loaded it meanwhile
                    self._load(wait=wait)
        if self._entry is None:
            raise Unavailable(self._fault or f"the kernel {self._name} is being compiled")
        return self._entry

    def forget_compiler(self) -> None:
        """For a fork, which can wait neither for its parent's threads nor for their compiler."""
        self._lock = threading.Lock()
        self._compiler = None

    def _is_settled(self) -> bool:
        return self._entry is not None or self._fault is not None

    def _load(self, *, wait: bool) -> None:
        try:
            code = self._code(wait=wait)
            if code is not None:
                self._entry = machine.loaded(code)
        except Exception as error:  # a broken llvmlite may raise anything
            self._fault = f"the kernel {self._name} cannot be compiled or loaded: {error}"
            _warn_once(self._fault)

    def _code(self, *, wait: bool) -> bytes | None:
        """The machine code, from disk or from a compiler. Without `wait`, None while any process is making it."""
        if self._compiler is None:
            file = ObjectFile(self._name, self._kinds)
            code = file.read()
            if code is not None:
                return code
            try:
                with file.claimed(wait=wait) as claim:
                    code = file.read()  # whoever had the claim before may have made it
                    if code is not None:
                        return code
                    self._compiler = CompilerProcess(self._name, self._kinds, claim)
            except Claimed:
                return None
        return self._compiler.code() if wait or self._compiler.has_ended() else None


_kernels: dict[tuple[str, tuple[str, ...]], _Kernel] = {}
_warned = threading.Lock()
"""Taken for good by the first thread that warns."""


def _kernel(name: str, parts: tuple[Arguments, ...]) -> _Kernel:
    kinds = sum((part.kinds for part in parts), ())
    key = (name, kinds)
    return _kernels.get(key) or _kernels.setdefault(key, _Kernel(name, kinds))


def _warn_once(fault: str) -> None:
    if _warned.acquire(blocking=False) and _is_first_on_stderr():
        warn(
            f"wavefeed runs slower code, because {fault}\n"
            "If `python -c 'import numba'` fails too, run `pip install --upgrade numba llvmlite`.",
            RuntimeWarning,
        )


def _is_first_on_stderr() -> bool:
    """Whether no other live process with the same stderr has warned, as a run's workers and ranks would.

    The first one locks a byte of that stream until it ends. This needs no folder that can be written to.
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
