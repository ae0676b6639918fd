"""The front ends that use Kaldi's filter bank, with another sample scale or with normalisation."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from wavefeed.errors import Error
from wavefeed.features.fbank import FLOOR, FULL_SCALE, Fbank
from wavefeed.features.front_ends.base import Deviation, Floats, FrontEnd, PostProcessing
from wavefeed.features.front_ends.faint_bands import recompute_faint_bands
from wavefeed.features.spectrum import FilterBank

_AST_FRAMES = 1024
_AST_SECONDS = 10.26
_AST_MEAN = -4.2677393
_AST_DEVIATION = 2 * 4.5689974


@dataclass(frozen=True, kw_only=True)
class _Kaldi(FrontEnd):
    n_mels: int = 80
    rate: int = 16_000
    _fbank: Fbank = field(init=False, repr=False, compare=False)
    _bank: FilterBank = field(init=False, repr=False, compare=False)
    _steps: PostProcessing = field(init=False, repr=False, compare=False)

    def _build(self, steps: PostProcessing, *, full_scale: int, **options: Any) -> None:
        """Set up the filter bank. A sample of 1.0 is scaled to `full_scale`, and `options` go to `Fbank`."""
        fbank = Fbank(n_mels=self.n_mels, rate=self.rate, **options)
        kaldi_bank = fbank._bank
        bank = FilterBank(
            kaldi_bank.exact_window * (full_scale / FULL_SCALE),
            kaldi_bank.filters,
            hop=kaldi_bank.hop,
            fft_size=kaldi_bank.fft_size,
            remove_mean=kaldi_bank.remove_mean,
            preemphasis=kaldi_bank.preemphasis,
        )
        object.__setattr__(self, "_fbank", fbank)
        object.__setattr__(self, "_bank", bank)
        object.__setattr__(self, "_steps", steps._replace(floor=float(FLOOR)))

    def frame_count(self, samples: int) -> int:
        return self._fbank.frame_count(samples) // self._steps.joined

    def _extended(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        if self._min_frames > 1:
            self._require(samples, self._bank.length + (self._min_frames - 1) * self._bank.hop)
        return self._fbank._extended(samples, rng)

    def _energies(self, extended: Floats) -> Floats:
        energies = super()._energies(extended)
        recompute_faint_bands(self._bank, extended, energies, self._steps.floor)
        return energies


@dataclass(frozen=True, kw_only=True)
class LhotseFbank(_Kaldi):
    """Lhotse's default features, on which icefall's models are trained."""

    def __post_init__(self) -> None:
        self._build(PostProcessing(), full_scale=1, snip_edges=False, high_freq=-400)


@dataclass(frozen=True, kw_only=True)
class W2vBertFbank(_Kaldi):
    """The features of W2v-BERT and SeamlessM4T."""

    joined: int = 2

    def __post_init__(self) -> None:
        self._build(PostProcessing(spread=Deviation(within_root=1e-7), joined=self.joined), full_scale=FULL_SCALE)


@dataclass(frozen=True, kw_only=True)
class Speech2TextFbank(_Kaldi):
    """The features of Speech2Text, which use fairseq's `utterance_cmvn`."""

    def __post_init__(self) -> None:
        self._build(PostProcessing(spread=Deviation(correction=0)), full_scale=FULL_SCALE)


@dataclass(frozen=True, kw_only=True)
class AstFbank(_Kaldi):
    """The 1,024 frames of the Audio Spectrogram Transformer (AST), normalised with AudioSet's statistics."""

    n_mels: int = 128
    _window_seconds: ClassVar[float | None] = _AST_SECONDS
    _window_frames: ClassVar[int | None] = _AST_FRAMES

    def __post_init__(self) -> None:
        self._build(PostProcessing(mean=_AST_MEAN, deviation=_AST_DEVIATION), full_scale=1, window="hanning")

    def _extended(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        if self.frame_count(len(samples)) > _AST_FRAMES:
            raise Error(
                f"the clip lasts {len(samples) / self.rate:.3f} s, but AST takes at most {_AST_SECONDS} s. "
                "Cut it with corpus.chunks(10) or wavefeed.augment.Crop(10)."
            )
        return super()._extended(samples, rng)

    def _compute(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        """Return the clip's frames and one frame of padding, which `_padded` repeats, as in `WhisperMel`."""
        padding = np.full((1, self.n_mels), -_AST_MEAN / _AST_DEVIATION, np.float32)
        return np.concatenate([super()._compute(samples, rng), padding])[:_AST_FRAMES]

    def _padded(self, frames: Floats) -> Floats:
        return np.concatenate([frames, np.broadcast_to(frames[-1], (_AST_FRAMES - len(frames), self.n_mels))])
