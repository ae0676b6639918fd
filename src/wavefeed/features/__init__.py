"""Feature extractors: each is called with one clip's samples, and gives a tensor of frames."""

from wavefeed.features.fbank import Fbank

__all__ = ["Fbank"]
