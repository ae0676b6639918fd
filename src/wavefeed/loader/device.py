"""Choosing the device of batches, and pinning their memory."""

from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from wavefeed.errors import SettingError
from wavefeed.tensors import map_tensors


def checked_device(device: torch.device | str | int, setting: str = "device") -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise SettingError(f"{setting}={device!r} is not a device: {error}") from None
    if checked.type == "cuda" and not torch.cuda.is_available():
        raise SettingError(f"{setting}={device!r}, but PyTorch finds no CUDA GPU.")
    return checked


def with_gpu_index(device: torch.device) -> torch.device:
    """Return `device`, with "cuda" replaced by this thread's current GPU.

    A trainer may choose its GPU late, so do not keep the result.
    """
    is_unnumbered = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_unnumbered else device


class Pinning:
    """A function that copies batches into pinned memory as they arrive, if they may go to a GPU.

    Without a `device` it never starts CUDA, because a process that has started CUDA cannot fork a launcher.
    """

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._gpu: int | None = None

    def follow(self) -> None:
        """Remember the calling thread's GPU. A new thread starts on GPU 0, where every rank would create a context."""
        device = self._device or torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
        self._gpu = with_gpu_index(device).index if device.type == "cuda" else None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        gpu = self._gpu
        if gpu is None:
            return batch
        torch.get_num_threads()  # torch sets a thread's count at its first use, which would undo the limit
        with torch.cuda.device(gpu), _openmp().limit(limits=1):
            pinned: dict[str, Any] = map_tensors(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor, batch)
        return pinned


@cache
def _openmp() -> ThreadpoolController:
    """Return a controller whose limit holds for the calling thread alone, unlike `torch.set_num_threads`."""
    return ThreadpoolController().select(user_api="openmp")
