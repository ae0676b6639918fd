"""The extractors again, for a whole padded batch on any device. Nothing here waits for that device."""

import torch
from torch import Tensor

from wavefeed.features import fbank, whisper
from wavefeed.features.base import Features
from wavefeed.features.fbank import Fbank
from wavefeed.features.front_ends.recipe import Recipe, Spread, Steps
from wavefeed.features.logmel import LogMel


class Batched:
    """A feature extractor in torch operations, with its tables on `device`."""

    def __init__(self, features: Features, device: torch.device) -> None:
        self._features = features
        self._bank = features._bank
        self._window = torch.from_numpy(self._bank.window).to(device)
        # In float64, because a training script may allow TF32, which keeps three digits of a product of float32.
        self._filters = torch.from_numpy(self._bank.filters.T.copy()).to(device, _widest_float(device))
        self._cmvn: tuple[Tensor, Tensor] | None = None
        if isinstance(features, Fbank) and features._cmvn:
            shift = torch.from_numpy(features._cmvn.shift).to(device)
            scale = torch.from_numpy(features._cmvn.scale).to(device)
            self._cmvn = (shift, scale)

    def __call__(self, samples: Tensor, counts: Tensor, length: int) -> Tensor:
        """The features, shaped (rows, `length`, width), of the padded results of `Features._extended`.

        `counts` holds each row's number of samples. Frames after a row's own mean nothing.
        """
        features = self._features
        bank = self._bank
        frames = samples.unfold(1, bank.length, bank.hop)
        if bank.remove_mean:
            frames = frames - frames.mean(2, keepdim=True)
        energies = self._energies(frames)
        frame_counts = (counts - bank.length) // bank.hop + 1
        if isinstance(features, Recipe):
            values = _after_steps(_to_length(energies, max(length, energies.shape[1])), frame_counts, features._steps)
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
        windowed = frames.new_zeros(_one_of_few_sizes(count), bank.fft_size)
        torch.mul(frames, self._window, out=windowed[:count].unflatten(0, frames.shape[:2])[..., : bank.length])
        spectrum = torch.fft.rfft(windowed)[:count].unflatten(0, frames.shape[:2])
        strengths: Tensor = spectrum.real.square() + spectrum.imag.square()
        if not bank.power:
            strengths.add_(bank.power_offset).sqrt_()
        return (strengths.to(self._filters.dtype) @ self._filters).float()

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


def _one_of_few_sizes(count: int) -> int:
    """`count` rounded up to one of four sizes in each octave. cuFFT makes and keeps a plan for every size it meets."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step


def _delayed(frames: Tensor) -> Tensor:
    """For each sample of a frame, the one before it. The first stands for its own."""
    return torch.cat([frames[..., :1], frames[..., :-1]], 2)


def _after_steps(energies: Tensor, frame_counts: Tensor, steps: Steps) -> Tensor:
    """`Recipe._compute` for a batch. The padding is 0 before `mean` and `deviation` apply, as AST has it."""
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


def _standardised(values: Tensor, padding: Tensor, counts: Tensor, spread: Spread) -> Tensor:
    means = values.sum(1, keepdim=True, dtype=_widest_float(values.device)) / counts
    centred = (values - means.float()).masked_fill_(padding, 0)
    variances = centred.square().sum(1, keepdim=True) / (counts - spread.correction)
    deviations = (variances + spread.within_root).sqrt() + spread.after_root
    return centred / torch.where(deviations > 0, deviations, 1)


def _whisper_mel(energies: Tensor) -> Tensor:
    """Whisper's scaled logarithm, floored at a fixed range below each row's peak."""
    logs = energies.clamp_(min=10.0**whisper.LOG_FLOOR).log10_()
    floors = logs.amax((1, 2), keepdim=True) - whisper.LOG_RANGE
    return (torch.maximum(logs, floors) + 4) / 4


def _low_frame_rate(frames: Tensor, frame_counts: Tensor, join: int, step: int) -> Tensor:
    """`lfr.low_frame_rate` for a batch, in which each row is clamped to its own frames."""
    centres = torch.arange(0, frames.shape[1], step, device=frames.device)
    neighbours = centres[:, None] + torch.arange(join, device=frames.device) - (join - 1) // 2
    last_frames = frame_counts[:, None] - 1
    places = torch.minimum(neighbours.clamp(min=0).flatten(), last_frames)
    return picked(frames, places).reshape(len(frames), len(centres), -1)


def picked(frames: Tensor, places: Tensor) -> Tensor:
    """For each row, its frames at its `places`."""
    return frames.gather(1, places[..., None].expand(-1, -1, frames.shape[2]))


def _to_length(frames: Tensor, length: int) -> Tensor:
    """The frames cut to `length`, or followed by zeros up to it."""
    missing = length - frames.shape[1]
    if not missing:
        return frames
    return torch.nn.functional.pad(frames, (0, 0, 0, missing))
