"""Augmentations, for a task's `augment=`. Each draws from the row's generator alone."""

from wavefeed.augment.crop import Crop
from wavefeed.augment.gain import Gain
from wavefeed.augment.loudness import Loudness
from wavefeed.augment.noise import Noise
from wavefeed.augment.reverb import Reverb
from wavefeed.augment.specaugment import SpecAugment
from wavefeed.augment.speed import Speed

__all__ = ["Crop", "Gain", "Loudness", "Noise", "Reverb", "SpecAugment", "Speed"]
