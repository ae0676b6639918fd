"""What the loading code needs from the decoder of one open file."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]


class Decoder(ABC):
    rate: int
    channels: int
    length: int
    """Samples in each channel, as the file declares it."""
    integers = False
    """Whether the file holds integers, which cannot be NaN."""
    slack_seconds = 0.01
    """How far the samples may fall short of `length` in an undamaged file."""

    @abstractmethod
    def read(self, first: int, count: int) -> Samples:
        """Up to `count` samples from number `first` on, shaped (samples, channels), with full scale at 1.0."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the decoder holds besides the file."""
