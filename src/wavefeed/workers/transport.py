"""How a result gets from a worker to its parent.

A slot is a nameless file in memory that both have open. The worker writes a result's pickle and its large buffers
there, and sends only their sizes down the pipe, so it never waits for a busy parent. The parent copies each buffer
into memory of its own, so the slot can be used again while the result lives on. Slots do not count against /dev/shm,
and vanish with the last process that holds them.
"""

import io
import os
import pickle
import sys
import tempfile
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

_SMALL_BYTES = 1 << 14  # smaller buffers stay in the pickle


def new_slot() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("wavefeed")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def write_result(slot: int, result: object) -> list[int]:
    """Put `result` into `slot`, and return the sizes that `read_result` needs."""
    buffers: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        small = buffer.raw().nbytes < _SMALL_BYTES
        if not small:
            buffers.append(buffer.raw())
        return small

    stream = io.BytesIO()
    _Pickler(stream, protocol=5, buffer_callback=keep_in_pickle).dump(result)
    parts, offset = [stream.getbuffer(), *buffers], 0
    for part in parts:
        while part:
            written = os.pwrite(slot, part, offset)
            part, offset = part[written:], offset + written
    return [len(part) for part in parts]


def read_result(slot: int, sizes: list[int]) -> Any:
    parts, offset = [np.empty(size, np.uint8) for size in sizes], 0
    for part in parts:
        rest = part.data
        while rest:
            read = os.preadv(slot, [rest], offset)
            if not read:
                raise EOFError("a worker's result is incomplete")
            rest, offset = rest[read:], offset + read
    return pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:]])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Send a plain tensor as its bytes. Torch's own pickling copies it several times."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and _is_plain(value, torch):
            flat = value.resolve_conj().resolve_neg().contiguous().as_strided((value.numel(),), (1,))
            return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape))
        return super().reducer_override(value)


def _is_plain(tensor: Any, torch: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided
    return bool(tensor.is_cpu and not special and tensor.numel())


def _tensor(data: NDArray[np.uint8], dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return torch.from_numpy(data).view(dtype).reshape(shape)
