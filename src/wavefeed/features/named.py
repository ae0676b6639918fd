"""The extractors by the names that commands take."""

from collections.abc import Callable

from wavefeed.features.base import Features
from wavefeed.features.fbank import Fbank
from wavefeed.features.logmel import LogMel
from wavefeed.features.whisper import WhisperMel

EXTRACTORS: dict[str, Callable[..., Features]] = {"fbank": Fbank, "logmel": LogMel, "whisper-mel": WhisperMel}
