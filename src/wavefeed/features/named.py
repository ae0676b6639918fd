"""Feature extractors by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from wavefeed.errors import SettingError, one_of
from wavefeed.features.base import Features
from wavefeed.features.fbank import Fbank
from wavefeed.features.front_ends.kaldi import AstFbank, LhotseFbank, W2vBertFbank
from wavefeed.features.front_ends.stft import NemoMel, VocoderSpectrogram
from wavefeed.features.logmel import LogMel
from wavefeed.features.whisper import WhisperMel


class _Preset(NamedTuple):
    make: Callable[..., Features]
    options: tuple[str, ...]
    """The options that a user may set. The others define this front end."""


_FRAMING = ("rate", "fft_size", "hop", "window_length")
_MEL = (*_FRAMING, "n_mels", "low_freq", "high_freq")
_VOCOS = partial(VocoderSpectrogram, rate=24_000, n_mels=100, centred=True, htk=True)
_HIFIGAN = partial(VocoderSpectrogram, centred=False, power_offset=1e-9, floor=1e-5)
_VITS = partial(VocoderSpectrogram, rate=22_050, n_mels=None, centred=False, power_offset=1e-6)

_FRONT_ENDS = {
    "nemo": _Preset(partial(NemoMel, rate=16_000, n_mels=80, fft_size=512, hop=160, window_length=400), _MEL),
    "vocos": _Preset(partial(_VOCOS, floor=1e-7), _MEL),
    "f5": _Preset(partial(_VOCOS, floor=1e-5), _MEL),
    "hifigan": _Preset(partial(_HIFIGAN, rate=22_050, n_mels=80, high_freq=8000.0), _MEL),
    "bigvgan": _Preset(partial(_HIFIGAN, rate=24_000, n_mels=100), _MEL),
    "vits-linear": _Preset(_VITS, _FRAMING),
    "lhotse": _Preset(LhotseFbank, ("n_mels", "rate")),
    "ast": _Preset(AstFbank, ("n_mels",)),
    "w2v-bert": _Preset(W2vBertFbank, ("n_mels",)),
}


def front_end(name: str, **options: Any) -> Features:
    """Return an extractor for the features on which another toolkit's models were trained.

    Pass the result as `features=`, or call it with a clip's samples. `wavefeed prepare` and `wavefeed bench` accept the
    same names.

    | Name | Sample rate (Hz) | Width | Frames for N samples | Checked against |
    | --- | --- | --- | --- | --- |
    | `nemo`, also for Parakeet | 16,000 | 80 | ⌊N / 160⌋ | `ParakeetFeatureExtractor` |
    | `vocos`, `f5` | 24,000 | 100 | 1 + ⌊N / 256⌋ | librosa, with HTK's filters |
    | `hifigan`, also for Matcha | 22,050 | 80 | ⌊N / 256⌋ | BigVGAN's `mel_spectrogram` |
    | `bigvgan` | 24,000 | 100 | ⌊N / 256⌋ | BigVGAN's `mel_spectrogram` |
    | `vits-linear` | 22,050 | 513 | ⌊N / 256⌋ | `torch.stft` |
    | `lhotse`, also for icefall | 16,000 | 80 | N / 160, rounded | Lhotse's `Fbank` |
    | `ast` | 16,000 | 128 | Always 1,024 | `ASTFeatureExtractor` |
    | `w2v-bert` | 16,000 | 160 | Half as many as `Fbank` | `SeamlessM4TFeatureExtractor` |

    `nemo` and `w2v-bert` normalise each bin to zero mean and unit variance over the clip. `vits-linear` has no mel
    filters and no logarithm. `ast` raises an error for a clip that needs more than 1,024 frames (10.26 s).

    Each front end is within 2e-3 of its reference, with two exceptions. Both come from float32 rounding on both sides:

    - On LJSpeech, fewer than one in 10,000 values of `lhotse` differ by more, and by at most 6e-3.
    - A band without signal, as after upsampling or in a low-bitrate MP3, holds only rounding noise. Its logarithm may
      differ by several tenths.

    Args:
        name: Name of the front end, from the table.
        **options: Settings in which your checkpoint differs, named as in `LogMel`. `nemo`, `vocos`, `f5`, `hifigan` and
            `bigvgan` take `rate`, `fft_size`, `hop`, `window_length`, `n_mels`, `low_freq` and `high_freq`.
            `vits-linear` takes the first four of these. `lhotse` takes `n_mels` and `rate`. `ast` and `w2v-bert` take
            only `n_mels`.

    Raises:
        Error: The name is unknown, or the front end does not have one of the options.

    Examples:
        >>> nemo = wf.features.front_end("nemo", n_mels=128)
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=nemo.rate, duration=2.0)
        >>> nemo(samples).shape
        torch.Size([200, 128])
    """
    one_of("the front end", name, _FRONT_ENDS)
    make, known = _FRONT_ENDS[name]
    for option in options:
        if option not in known:
            raise SettingError(f"the front end {name!r} has no option {option!r}. It has {', '.join(known)}.")
    return make(**options)


EXTRACTORS: dict[str, Callable[..., Features]] = {
    "fbank": Fbank,
    "logmel": LogMel,
    "whisper-mel": WhisperMel,
    **{name: partial(front_end, name) for name in _FRONT_ENDS},
}


def names_extractor(name: str) -> bool:
    """Return whether `prepare` should treat `name` as an extractor. A model's folder may be called "w2v-bert" too."""
    return name in EXTRACTORS and not (name in _FRONT_ENDS and Path(name, "config.json").is_file())
