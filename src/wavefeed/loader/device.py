"""Where batches arrive."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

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


def staging(device: torch.device | None) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """What to do with a batch before it is asked for: pin it, if it may go to a GPU."""
    if not torch.cuda.is_available() or (device and device.type != "cuda"):
        return lambda batch: batch
    # A new thread starts on GPU 0, where every rank would otherwise make a CUDA context.
    return partial(_pinned, torch.cuda.current_device() if device is None or device.index is None else device.index)


def _pinned(gpu: int, batch: dict[str, Any]) -> dict[str, Any]:
    with torch.cuda.device(gpu):
        pinned: dict[str, Any] = map_tensors(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor, batch)
    return pinned
