"""Augmentations for the `augment=` argument of a task.

A task applies them in the order of the list, and `SpecAugment` after the features. You can also call one yourself, as
in `Gain()(samples, rate, rng)` or `SpecAugment()(frames, rng)`. All random numbers come from `rng`. In a loader that is
the row's generator, so the results are deterministic.

No augmentation clips the signal, so samples may exceed 1.0. With `channel="all"`, an augmentation gets samples shaped
(channels, samples), and makes the same random choices for all channels.
"""

from wavefeed.augment.crop import Crop
from wavefeed.augment.gain import Gain
from wavefeed.augment.loudness import Loudness
from wavefeed.augment.noise import Noise
from wavefeed.augment.reverb import Reverb
from wavefeed.augment.specaugment import SpecAugment
from wavefeed.augment.speed import Speed

__all__ = ["Crop", "Gain", "Loudness", "Noise", "Reverb", "SpecAugment", "Speed"]
