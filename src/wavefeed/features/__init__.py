"""Feature extractors for the `features=` argument of a task.

You can also call an extractor yourself, with one clip's 1-D float samples at full scale 1.0. It returns a float32
tensor shaped (frames, width). `rate` is the sample rate that it expects, `width` is the number of values in a frame,
and `frame_count(samples)` is the number of frames for a number of samples.
"""

from wavefeed.features.fbank import Fbank
from wavefeed.features.logmel import LogMel
from wavefeed.features.named import front_end
from wavefeed.features.whisper import WhisperMel

__all__ = ["Fbank", "LogMel", "WhisperMel", "front_end"]
