"""Feature extractors: each is called with one clip's samples, and gives a tensor of frames."""

from wavefeed.features.fbank import Fbank
from wavefeed.features.logmel import LogMel
from wavefeed.features.named import front_end
from wavefeed.features.whisper import WhisperMel

__all__ = ["Fbank", "LogMel", "WhisperMel", "front_end"]
