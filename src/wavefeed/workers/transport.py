"""How a result gets from a worker to its parent.

A **mailbox** is an anonymous file in memory that both processes have mapped. The worker puts a result's pickle and
large buffers there, and sends only their offsets through the pipe, so it never waits for a busy parent. Mailboxes do
not count against /dev/shm, and vanish with the last process that holds them.

A large array need not be copied at all: the worker can create it in the mailbox, and the parent can lend the mailbox to
the result. The mailbox is then not reused until the last array in it has been garbage-collected.
"""

import gc
import io
import math
import mmap
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.errors import SettingError
from wavefeed.workers.sending import to_workers

_SMALL_BYTES = 1 << 14  # smaller buffers stay in the pickle
_ALIGNMENT = 64

ByteRanges = list[tuple[int, int]]
"""The offset and size of each of a result's buffers, and last of its pickle."""


def new_mailbox() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("wavefeed")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class MailboxWriter:
    """A worker's side of a mailbox."""

    def __init__(self, mailbox: int) -> None:
        self._mailbox = mailbox
        self._used = 0
        self._mappings = [np.empty(0, np.uint8)]
        """The last mapping covers the whole mailbox. The others are from before it grew, and may still hold arrays."""
        self._made_here: list[weakref.ref[NDArray[Any]]] = []

    def fill(self, make: Callable[[], object]) -> ByteRanges:
        """Put the result of `make` into the mailbox, in place of the previous result."""
        self._used = 0
        self._mappings = self._mappings[-1:]
        self._made_here = []
        token = _writer.set(self)
        try:
            spans = self._write(make())
        finally:
            _writer.reset(token)
        self._check_no_array_is_kept()
        return spans

    def array(self, shape: tuple[int, ...], dtype: DTypeLike, size: int) -> NDArray[Any]:
        """Return an uninitialised array of `size` bytes in the mailbox. Every view of it keeps this array alive."""
        array: NDArray[Any] = np.frombuffer(self._allocate(size).data, dtype)
        self._made_here.append(weakref.ref(array))
        return array.reshape(shape)

    def _write(self, result: object) -> ByteRanges:
        spans: ByteRanges = []

        def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            small = buffer.raw().nbytes < _SMALL_BYTES
            if not small:
                spans.append(self._store(buffer.raw()))
            return small

        stream = io.BytesIO()
        with to_workers():
            _TensorPickler(stream, protocol=5, buffer_callback=keep_in_pickle).dump(result)
        return [*spans, self._store(stream.getbuffer())]

    def _check_no_array_is_kept(self) -> None:
        """Raise an error if an array outlives its result, because a later result would silently overwrite it."""
        if any(array() is not None for array in self._made_here):
            gc.collect()
        if any(array() is not None for array in self._made_here):
            raise SettingError(
                "an array from wavefeed.pad was kept beyond collate_arrays, and later batches would write over it. "
                "Keep a copy of it."
            )

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        start = -(-self._used // _ALIGNMENT) * _ALIGNMENT
        self._used = start + size
        if self._used > len(self._mappings[-1]):
            os.ftruncate(self._mailbox, 2 * self._used)  # pages take up memory only once they are written
            self._mappings.append(np.frombuffer(mmap.mmap(self._mailbox, 0), np.uint8))
        return self._mappings[-1][start : self._used]

    def _store(self, buffer: memoryview) -> tuple[int, int]:
        data = np.frombuffer(buffer, np.uint8)
        for mapping in self._mappings:
            offset = data.ctypes.data - mapping.ctypes.data
            if 0 <= offset < len(mapping):
                return offset, len(data)
        self._allocate(len(data))[:] = data
        return self._used - len(data), len(data)


_writer: ContextVar[MailboxWriter | None] = ContextVar("writer", default=None)
_in_mailbox = ContextVar("in_mailbox", default=False)


@contextmanager
def in_mailbox() -> Iterator[None]:
    """Make `empty` allocate in the mailbox, if this is a worker. The block must keep no array beyond its result."""
    token = _in_mailbox.set(True)
    try:
        yield
    finally:
        _in_mailbox.reset(token)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array. Within `in_mailbox`, a large one is in the mailbox."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    writer = _writer.get() if _in_mailbox.get() and size >= _SMALL_BYTES else None
    return writer.array(shape, dtype, size) if writer else np.empty(shape, dtype)


class _Forks:
    """A counter that rises before and after each fork, so that a loan which begins during a fork is detected too."""

    count = 0

    @classmethod
    def add(cls) -> None:
        cls.count += 1


os.register_at_fork(before=_Forks.add, after_in_parent=_Forks.add)


def _release_unless_forked(release: Callable[[], object], forks_before: int) -> None:
    """Release a lent mailbox, unless this process has forked since: the fork may use that memory at any time."""
    if _Forks.count == forks_before:
        release()


class MailboxReader:
    """The parent's side of a mailbox."""

    def __init__(self, mailbox: int) -> None:
        self.mailbox = mailbox
        self._mapping: mmap.mmap | bytes = b""

    def read(self, spans: ByteRanges, release: Callable[[], object], *, lend: bool) -> Any:
        """Return the result in the mailbox. With `lend`, its arrays stay in the mailbox instead of being copied.

        `release` is called, on any thread, once the mailbox can be written again, even after an error.
        """
        is_lent = False
        try:
            if max(offset + size for offset, size in spans) > len(self._mapping):
                self._mapping = mmap.mmap(self.mailbox, 0)
            whole = np.frombuffer(self._mapping, np.uint8)  # every part refers to this very array
            parts = [whole[offset : offset + size] for offset, size in spans]
            if lend:
                weakref.finalize(whole, _release_unless_forked, release, _Forks.count).atexit = False
                is_lent = True
            else:
                parts = [part.copy() for part in parts]
        finally:
            if not is_lent:
                release()
        return pickle.loads(parts[-1].data, buffers=[part.data for part in parts[:-1]])

    def close(self) -> None:
        """Close the mailbox. Memory that is lent stays mapped."""
        self._mapping = b""
        os.close(self.mailbox)


class _TensorPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Send an ordinary tensor as its bytes. Torch's pickling would copy it several times."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and _is_dense_cpu_tensor(value, torch):
            flat = value.resolve_conj().resolve_neg().contiguous().as_strided((value.numel(),), (1,))
            return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape))
        return super().reducer_override(value)


def _is_dense_cpu_tensor(tensor: Any, torch: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided
    return bool(tensor.is_cpu and not special and tensor.numel())


def _tensor(data: NDArray[np.uint8], dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return torch.from_numpy(data).view(dtype).reshape(shape)
