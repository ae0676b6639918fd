"""The extractors again, for a whole padded batch on any device. Nothing here waits for that device."""

import torch
from torch import Tensor

from wavefeed.features import fbank, whisper
from wavefeed.features.base import Features
from wavefeed.features.fbank import Fbank
from wavefeed.features.logmel import LogMel


class Batched:
    def __init__(self, features: Features, device: torch.device) -> None:
        self._features = features
        self._bank = features._bank
        self._window = torch.from_numpy(self._bank.window).to(device)
        # In float64, because a training script may allow TF32, which keeps three digits of a product of float32.
        self._filters = torch.from_numpy(self._bank.filters.T.copy()).to(device)
        cmvn = features._cmvn if isinstance(features, Fbank) else None
        self._cmvn = cmvn and [torch.from_numpy(vector).to(device) for vector in (cmvn.shift, cmvn.scale)]

    def __call__(self, samples: Tensor, counts: Tensor, length: int) -> Tensor:
        """(rows, `length`, width) from the results of `Features._extended`. Frames after a row's own mean nothing."""
        features = self._features
        bank = self._bank
        frames = samples.unfold(1, bank.length, bank.hop)
        if bank.remove_mean:
            frames = frames - frames.mean(2, keepdim=True)
        energies = self._energies(frames)
        if isinstance(features, Fbank):
            values = self._fbank(features, energies, frames, (counts - bank.length) // bank.hop + 1)
        elif isinstance(features, LogMel):
            values = energies.clamp_(min=features.floor).log10_()
        else:
            values = _to_length(energies, length).clamp_(min=10.0**whisper.LOG_FLOOR).log10_()
            values = (torch.maximum(values, values.amax((1, 2), keepdim=True) - whisper.LOG_RANGE) + 4) / 4
        return _to_length(values, length)

    def _energies(self, frames: Tensor) -> Tensor:
        bank = self._bank
        if bank.preemphasis:
            frames = frames - bank.preemphasis * torch.cat([frames[..., :1], frames[..., :-1]], 2)
        spectrum = torch.fft.rfft(frames * self._window, bank.fft_size)
        power: Tensor = spectrum.real.square() + spectrum.imag.square()
        return ((power if bank.power else power.sqrt_()).double() @ self._filters).float()

    def _fbank(self, features: Fbank, values: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
        if features.use_log:
            values = values.clamp_(min=float(fbank.FLOOR)).log_()
        if features.use_energy:
            energy = (frames * fbank.FULL_SCALE).square().sum(2, keepdim=True)
            values = torch.cat([energy.clamp_(min=max(float(fbank.FLOOR), features.energy_floor)).log_(), values], 2)
        if features.lfr:
            join, step = features.lfr
            device = values.device
            centres = torch.arange(0, values.shape[1], step, device=device)
            near = (centres[:, None] + torch.arange(join, device=device) - (join - 1) // 2).clamp(min=0).flatten()
            values = picked(values, torch.minimum(near, counts[:, None] - 1)).reshape(len(values), len(centres), -1)
        return (values + self._cmvn[0]) * self._cmvn[1] if self._cmvn else values


def picked(frames: Tensor, places: Tensor) -> Tensor:
    """For each row, its frames at its `places`."""
    return frames.gather(1, places[..., None].expand(-1, -1, frames.shape[2]))


def _to_length(frames: Tensor, length: int) -> Tensor:
    """Cut, or followed by zeros."""
    return frames if frames.shape[1] == length else torch.nn.functional.pad(frames, (0, 0, 0, length - frames.shape[1]))
