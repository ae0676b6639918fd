"""`features_on=`: a batch's features and SpecAugment, computed in the training process."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wavefeed.errors import SettingError
from wavefeed.features.batched import Batched, picked
from wavefeed.loader.batch import map_tensors
from wavefeed.tasks.parts.audio_input import SpeechTask
from wavefeed.tasks.parts.pending import Pending
from wavefeed.tasks.task import Task


class Finisher:
    """`task` is the one for the workers, which leaves the features pending."""

    def __init__(self, task: Task, device: torch.device) -> None:
        if not isinstance(task, SpeechTask) or not task._is_unchanged("example", "collate"):
            raise SettingError("features_on= is for wavefeed's own tasks that make features, with their own methods.")
        (self.task, self._features), self.device = task._deferring(), device

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The finished batch, on the device."""
        if self._own_device.type != "cuda":
            return self._finished(batch)
        # The host runs ahead of the GPU, so on a stream of its own this overlaps the last step, which is still queued.
        training = torch.cuda.current_stream(self._own_device)
        with torch.cuda.stream(self._stream):
            batch = self._finished(batch)
        training.wait_stream(self._stream)

        def kept(tensor: Tensor) -> Tensor:
            tensor.record_stream(training)  # or its memory could be reused while the training step still reads it
            return tensor

        finished: dict[str, Any] = map_tensors(kept, batch)
        return finished

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("task", "_features", "device")}

    @cached_property
    def _own_device(self) -> torch.device:
        """Found late, as a trainer may choose this rank's GPU after the loader is made."""
        unnumbered = self.device.type == "cuda" and self.device.index is None
        return torch.device("cuda", torch.cuda.current_device()) if unnumbered else self.device

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._own_device)

    @cached_property
    def _batched(self) -> Batched:
        return Batched(self._features, self._own_device)

    def _finished(self, batch: dict[str, Any]) -> dict[str, Any]:
        device = self._own_device
        batch = dict(map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch))
        key = next((key for key, value in batch.items() if isinstance(value, Pending)), None)
        if key is None:  # a batch of messages without a clip
            return batch
        with torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
            frames = self._frames(batch[key])
        return self.task._with_frames(batch, key, frames)

    def _frames(self, pending: Pending) -> Tensor:
        rows, length, width = pending.shape
        frames = self._batched(pending.samples, pending.counts, length)
        real = (torch.arange(length, device=frames.device) < pending.frames[:, None])[..., None]
        for step, values in enumerate(pending.mask_values):
            mean = frames.masked_fill(~real, 0).sum((1, 2)) / (pending.frames * width)
            if pending.sources is not None:
                lower = pending.sources[step].long()
                below, above = picked(frames, lower), picked(frames, (lower + 1).clamp(max=length - 1))
                frames = below + (above - below) * (pending.sources[step] - lower)[..., None]
            bins = pending.hidden_bins[step].repeat(1, width // pending.hidden_bins.shape[2])
            hidden = (pending.hidden_frames[step][..., None] | bins[:, None]) & real
            frames = torch.where(hidden, torch.where(values.isnan(), mean, values).reshape(rows, 1, 1), frames)
        return frames if pending.fill is None else frames.masked_fill(~real, pending.fill)
