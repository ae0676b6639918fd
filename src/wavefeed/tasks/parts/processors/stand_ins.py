"""Our extractors as replacements for a processor's, where they give the same values."""

from collections.abc import Callable
from typing import Any, NamedTuple

from wavefeed.features.base import Features
from wavefeed.features.front_ends.kaldi import Speech2TextFbank, W2vBertFbank
from wavefeed.features.front_ends.stft import NemoMel
from wavefeed.features.whisper import UnpaddedWhisperMel, WhisperMel

_WHISPER_SECONDS = 30
_EDGE_FRAMES = 3  # the frames after a clip that overlap it, and so may hold its peak


class StandIn(NamedTuple):
    """One of our extractors, and how the processor arranges its frames in a batch."""

    features: Features
    in_windows: bool = False
    """Whether each 30 s of a clip is a separate row, shaped (width, frames)."""
    spare_frames: int = 0
    """The number of padding frames that even the longest row has."""
    joined: int = 1
    """The number of frames that are stacked into one, after padding."""
    padding: float = 0.0
    drops_window: bool = False
    """Whether we pad to the longest clip where the processor pads to a long window. A clip is (width, frames)."""


def long_window(extractor: Any) -> int | None:
    """Return the number of samples that a Whisper extractor pads to, if it is more than Whisper's usual 30 s.

    Such a model, like Qwen2.5-Omni, selects each clip's frames by the mask, so it takes a batch of any length.
    """
    is_long = type(extractor).__name__ == "WhisperFeatureExtractor" and extractor.chunk_length > _WHISPER_SECONDS
    return extractor.n_samples if is_long else None


def _whisper(extractor: Any) -> StandIn:
    if window := long_window(extractor):
        features = UnpaddedWhisperMel(n_mels=extractor.feature_size, window_samples=window)
        return StandIn(features, spare_frames=_EDGE_FRAMES, drops_window=True)
    return StandIn(WhisperMel(n_mels=extractor.feature_size), in_windows=True)


def _parakeet(extractor: Any) -> StandIn:
    features = NemoMel(
        rate=extractor.sampling_rate,
        n_mels=extractor.feature_size,
        fft_size=extractor.n_fft,
        hop=extractor.hop_length,
        window_length=extractor.win_length,
    )
    return StandIn(features, spare_frames=1)


def _w2v_bert(extractor: Any) -> StandIn:
    features = W2vBertFbank(n_mels=extractor.num_mel_bins, rate=extractor.sampling_rate, joined=1)
    return StandIn(features, joined=extractor.stride, padding=extractor.padding_value)


def _speech2text(extractor: Any) -> StandIn:
    features = Speech2TextFbank(n_mels=extractor.num_mel_bins, rate=extractor.sampling_rate)
    return StandIn(features, padding=extractor.padding_value)


_BY_CLASS: dict[str, Callable[[Any], StandIn]] = {
    "WhisperFeatureExtractor": _whisper,
    "ParakeetFeatureExtractor": _parakeet,
    "SeamlessM4TFeatureExtractor": _w2v_bert,
    "Speech2TextFeatureExtractor": _speech2text,
}


def likely_stand_in(extractor: Any) -> StandIn | None:
    """Return the replacement to try. It is used only if it then gives the same values as the processor."""
    make = _BY_CLASS.get(type(extractor).__name__)
    if make is None or getattr(extractor, "dither", None):
        return None
    stand_in = make(extractor)
    return stand_in if stand_in.features.rate == extractor.sampling_rate else None
