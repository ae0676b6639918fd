"""The feature extractors in torch, for a whole padded batch on any device. Nothing here waits for the device."""

import torch
from torch import Tensor

from wavefeed.features import fbank, whisper
from wavefeed.features.base import Features
from wavefeed.features.fbank import Fbank
from wavefeed.features.front_ends.base import Deviation, FrontEnd, PostProcessing
from wavefeed.features.logmel import LogMel


class Batched:
    """A feature extractor in torch operations, with its tables on `device`."""

    def __init__(self, features: Features, device: torch.device) -> None:
        self._features = features
        self._bank = features._bank
        self._window = torch.from_numpy(self._bank.window).to(device)
        # Use float64, because a training script may allow TF32, which keeps only three digits of a float32 product.
        self._filters = torch.from_numpy(self._bank.filters.T.copy()).to(device, _widest_float(device))
        self._cmvn: tuple[Tensor, Tensor] | None = None
        if isinstance(features, Fbank) and features._cmvn:
            shift = torch.from_numpy(features._cmvn.shift).to(device)
            scale = torch.from_numpy(features._cmvn.scale).to(device)
            self._cmvn = (shift, scale)

    def __call__(self, samples: Tensor, counts: Tensor, length: int) -> Tensor:
        """Return features shaped (rows, `length`, width) for the padded results of `Features._extended`.

        `counts` holds each row's number of samples. The frames past the end of a row have arbitrary values.
        """
        features = self._features
        bank = self._bank
        frames = samples.unfold(1, bank.length, bank.hop)
        if bank.remove_mean:
            frames = frames - frames.mean(2, keepdim=True)
        energies = self._energies(frames)
        frame_counts = (counts - bank.length) // bank.hop + 1
        if isinstance(features, FrontEnd):
            values = _apply_steps(_to_length(energies, max(length, energies.shape[1])), frame_counts, features._steps)
        elif isinstance(features, Fbank):
            values = self._fbank(features, energies, frames, frame_counts)
        elif isinstance(features, LogMel):
            values = energies.clamp_(min=features.floor).log10_()
        else:
            values = _whisper_mel(_to_length(energies, length))
        return _to_length(values, length)

    def _energies(self, frames: Tensor) -> Tensor:
        bank = self._bank
        if bank.preemphasis:
            frames = frames - bank.preemphasis * _delayed(frames)
        count = frames.shape[0] * frames.shape[1]
        windowed = frames.new_zeros(_rounded_batch_size(count), bank.fft_size)
        torch.mul(frames, self._window, out=windowed[:count].unflatten(0, frames.shape[:2])[..., : bank.length])
        spectrum = torch.fft.rfft(windowed)[:count].unflatten(0, frames.shape[:2])
        spectra: Tensor = spectrum.real.square() + spectrum.imag.square()
        if not bank.power:
            spectra.add_(bank.power_offset).sqrt_()
        return (spectra.to(self._filters.dtype) @ self._filters).float()

    def _fbank(self, features: Fbank, values: Tensor, frames: Tensor, frame_counts: Tensor) -> Tensor:
        if features.use_log:
            values = values.clamp_(min=float(fbank.FLOOR)).log_()
        if features.use_energy:
            energy = (frames * fbank.FULL_SCALE).square().sum(2, keepdim=True)
            floor = max(float(fbank.FLOOR), features.energy_floor)
            values = torch.cat([energy.clamp_(min=floor).log_(), values], 2)
        if features.lfr:
            values = _low_frame_rate(values, frame_counts, *features.lfr)
        if self._cmvn:
            shift, scale = self._cmvn
            values = (values + shift) * scale
        return values


def _widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _rounded_batch_size(count: int) -> int:
    """Round `count` up to one of four sizes per octave, because cuFFT makes and caches a plan for every size."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step


def _delayed(frames: Tensor) -> Tensor:
    """Return each frame delayed by one sample. The first sample is repeated."""
    return torch.cat([frames[..., :1], frames[..., :-1]], 2)


def _apply_steps(energies: Tensor, frame_counts: Tensor, steps: PostProcessing) -> Tensor:
    """Do `FrontEnd._compute` for a batch. As in AST, the padding is 0 before `mean` and `deviation` apply."""
    padding = (torch.arange(energies.shape[1], device=energies.device) >= frame_counts[:, None])[..., None]
    values = energies.clamp(min=steps.floor).add_(steps.offset)
    if steps.log:
        values.log_()
    values.masked_fill_(padding, 0)
    if steps.spread:
        values = _standardised(values, padding, frame_counts[:, None, None], steps.spread)
    values = (values - steps.mean) / steps.deviation
    count = values.shape[1] // steps.joined
    return values[:, : count * steps.joined].reshape(len(values), count, -1)


def _standardised(values: Tensor, padding: Tensor, counts: Tensor, spread: Deviation) -> Tensor:
    means = values.sum(1, keepdim=True, dtype=_widest_float(values.device)) / counts
    centred = (values - means.float()).masked_fill_(padding, 0)
    variances = centred.square().sum(1, keepdim=True) / (counts - spread.correction)
    deviations = (variances + spread.within_root).sqrt() + spread.after_root
    return centred / torch.where(deviations > 0, deviations, 1)


def _whisper_mel(energies: Tensor) -> Tensor:
    """Return Whisper's scaled logarithm, floored at a fixed range below each row's peak."""
    logs = energies.clamp_(min=10.0**whisper.LOG_FLOOR).log10_()
    floors = logs.amax((1, 2), keepdim=True) - whisper.LOG_RANGE
    return (torch.maximum(logs, floors) + 4) / 4


def _low_frame_rate(frames: Tensor, frame_counts: Tensor, join: int, step: int) -> Tensor:
    """Do `lfr.low_frame_rate` for a batch. The indices of each row are clamped to that row's length."""
    centres = torch.arange(0, frames.shape[1], step, device=frames.device)
    neighbours = centres[:, None] + torch.arange(join, device=frames.device) - (join - 1) // 2
    last_frames = frame_counts[:, None] - 1
    indices = torch.minimum(neighbours.clamp(min=0).flatten(), last_frames)
    return gather_frames(frames, indices).reshape(len(frames), len(centres), -1)


def gather_frames(frames: Tensor, indices: Tensor) -> Tensor:
    """Return each row's frames at that row's `indices`."""
    return frames.gather(1, indices[..., None].expand(-1, -1, frames.shape[2]))


def _to_length(frames: Tensor, length: int) -> Tensor:
    """Truncate the frames to `length`, or pad them with zeros."""
    missing = length - frames.shape[1]
    if not missing:
        return frames
    return torch.nn.functional.pad(frames, (0, 0, 0, missing))
