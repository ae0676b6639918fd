"""The extractors by name."""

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


class _FrontEnd(NamedTuple):
    make: Callable[..., Features]
    options: tuple[str, ...]
    """Those that a user may set. The others are what makes it this front end."""


_FRAMING = ("rate", "fft_size", "hop", "window_length")
_MEL = (*_FRAMING, "n_mels", "low_freq", "high_freq")
_VOCOS = partial(VocoderSpectrogram, rate=24_000, n_mels=100, centred=True, htk=True)
_HIFIGAN = partial(VocoderSpectrogram, centred=False, power_offset=1e-9, floor=1e-5)
_VITS = partial(VocoderSpectrogram, rate=22_050, n_mels=None, centred=False, power_offset=1e-6)

_FRONT_ENDS = {
    "nemo": _FrontEnd(partial(NemoMel, rate=16_000, n_mels=80, fft_size=512, hop=160, window_length=400), _MEL),
    "vocos": _FrontEnd(partial(_VOCOS, floor=1e-7), _MEL),
    "f5": _FrontEnd(partial(_VOCOS, floor=1e-5), _MEL),
    "hifigan": _FrontEnd(partial(_HIFIGAN, rate=22_050, n_mels=80, high_freq=8000.0), _MEL),
    "bigvgan": _FrontEnd(partial(_HIFIGAN, rate=24_000, n_mels=100), _MEL),
    "vits-linear": _FrontEnd(_VITS, _FRAMING),
    "lhotse": _FrontEnd(LhotseFbank, ("n_mels", "rate")),
    "ast": _FrontEnd(AstFbank, ("n_mels",)),
    "w2v-bert": _FrontEnd(W2vBertFbank, ("n_mels",)),
}


def front_end(name: str, **options: Any) -> Features:
    """The features of another toolkit or model, to give as `features=` or to call with a clip's samples.

    Args:
        name: "nemo", "vocos", "f5", "hifigan", "bigvgan", "vits-linear", "lhotse", "ast" or "w2v-bert".
        options: What a checkpoint may have set otherwise, named as for `LogMel`: `rate`, `n_mels`, `fft_size`, `hop`,
            `window_length`, `low_freq` and `high_freq`. Not every front end has them all.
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


def names_extractor(what: str) -> bool:
    """Whether `prepare` is to take this as an extractor. A model's folder may well be called "w2v-bert"."""
    return what in EXTRACTORS and not (what in _FRONT_ENDS and Path(what, "config.json").is_file())
