"""`features_on=`: a batch's features and SpecAugment, computed in the training process."""

from typing import Any

import torch
from torch import Tensor

from wavefeed.features.batched import Batched, gather_frames
from wavefeed.loader.device import with_gpu_index
from wavefeed.tasks.parts.pending import BatchMasks, Pending
from wavefeed.tasks.task import Task, defer_features
from wavefeed.tensors import map_leaves, map_tensors


class DeviceFeatures:
    """A function that computes a batch's features on a device. `task` is a copy that leaves its features pending."""

    _active_device = torch.device("meta")  # none yet

    def __init__(self, task: Task, device: torch.device) -> None:
        self.task, self._extractors = defer_features(task)
        self.device = device

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Return the batch with its features computed, on the device."""
        self._sync_device()
        if self._stream is None:
            return self._finished(batch)
        # The host runs ahead of the GPU, so on a separate stream this overlaps the last step, which is still queued.
        training = torch.cuda.current_stream(self._active_device)
        with torch.cuda.stream(self._stream):
            batch = self._finished(batch)
        training.wait_stream(self._stream)

        def kept(tensor: Tensor) -> Tensor:
            if tensor.is_cuda:
                tensor.record_stream(training)  # or its memory could be reused while the training step still reads it
            return tensor

        finished: dict[str, Any] = map_tensors(kept, batch)
        return finished

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("task", "_extractors", "device")}

    def _sync_device(self) -> None:
        """Create the CUDA stream and the feature tables, and again whenever the trainer has chosen another GPU."""
        device = with_gpu_index(self.device)
        if device != self._active_device:
            self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
            self._batched = [Batched(features, device) for features in self._extractors]
            self._active_device = device

    def _finished(self, batch: dict[str, Any]) -> dict[str, Any]:
        device = self._active_device
        on_gpu = device.type == "cuda"

        def finished(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return leaf.to(device, non_blocking=on_gpu)
            return self._frames(leaf) if isinstance(leaf, Pending) else leaf  # its tensors are already moved

        with torch.autocast("cuda" if on_gpu else "cpu", enabled=False):
            return self.task.after_features(map_leaves(finished, batch))

    def _frames(self, pending: Pending) -> Tensor:
        samples, sample_counts, frame_counts, drawn = pending.contents
        frames = self._batched[pending.extractor](samples, sample_counts, pending.length)
        real = (torch.arange(pending.length, device=frames.device) < frame_counts[:, None])[..., None]
        for step in range(len(drawn.fills)):
            frames = _augmented(frames, real, frame_counts, drawn, step)
        if pending.fill is not None:
            frames = frames.masked_fill(~real, pending.fill)
        return frames.transpose(1, 2).contiguous() if pending.time_last else frames


def _augmented(frames: Tensor, real: Tensor, frame_counts: Tensor, drawn: BatchMasks, step: int) -> Tensor:
    """Return the frames after one SpecAugment, as `Masks.apply` does for each clip. `real` is False on padding."""
    rows, length, width = frames.shape
    means = frames.masked_fill(~real, 0).sum((1, 2)) / (frame_counts * width)
    fills = torch.where(drawn.fills[step].isnan(), means, drawn.fills[step]).reshape(rows, 1, 1)
    if drawn.sources is not None:
        lower = drawn.sources[step].long()
        below = gather_frames(frames, lower)
        above = gather_frames(frames, (lower + 1).clamp(max=length - 1))
        frames = below + (above - below) * (drawn.sources[step] - lower)[..., None]
    joined = width // drawn.masked_bins.shape[2]
    hidden = drawn.masked_frames[step][..., None] | drawn.masked_bins[step].repeat(1, joined)[:, None]
    return torch.where(hidden & real, fills, frames)
