"""Calling a processor, and the made-up clips that it is tried on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError

Values = dict[str, NDArray[Any]]
Ask = Callable[[list[Samples]], Values]
"""Gives the audio keys of a batch of these clips, as the processor makes them."""
_SWELL_SAMPLES = 500


def parts_of(processor: Any) -> tuple[Any, Any]:
    """The feature extractor and the tokenizer."""
    extractor = getattr(processor, "feature_extractor", None) or getattr(processor, "audio_processor", None)
    tokenizer = getattr(processor, "tokenizer", None)
    if tokenizer is None or not hasattr(extractor, "sampling_rate"):
        raise SettingError(
            f"this task takes a processor for audio and text, not {type(processor).__name__}. "
            "Load one with transformers.AutoProcessor."
        )
    return extractor, tokenizer


def speaks(processor: Any) -> bool:
    """Whether its model gives speech, as CSM and Dia do."""
    has_codec = getattr(processor, "audio_tokenizer", None) is not None
    return has_codec or "input_values_cutoffs" in getattr(processor, "model_input_names", ())


def called(processor: Any, **arguments: Any) -> Values:
    """What the processor gives, as arrays. Some give nothing but tensors."""
    given: Mapping[str, Any] = processor(return_tensors="pt", **arguments)
    return {key: value.numpy(force=True) for key, value in given.items() if hasattr(value, "numpy")}


def trial_clip(samples: int, seed: int = 0) -> Samples:
    """Noise that swells and fades, so that frames differ as those of speech do."""
    noise = np.random.default_rng(seed).standard_normal(samples, np.float32)
    loudness = 0.11 + 0.1 * np.sin(np.arange(samples, dtype=np.float32) / _SWELL_SAMPLES)
    return np.asarray(noise * loudness, np.float32)
