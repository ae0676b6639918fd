"""Calling a processor, and the synthetic clips that it is tried on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError

ProcessorOutput = dict[str, NDArray[Any]]
RunProcessor = Callable[[list[Samples]], ProcessorOutput]
"""A function that returns the processor's audio keys for a batch of clips."""
_SWELL_SAMPLES = 500


def extractor_and_tokenizer(processor: Any) -> tuple[Any, Any]:
    extractor = getattr(processor, "feature_extractor", None) or getattr(processor, "audio_processor", None)
    tokenizer = getattr(processor, "tokenizer", None)
    if tokenizer is None or not hasattr(extractor, "sampling_rate"):
        raise SettingError(
            f"this task takes a processor for audio and text, not {type(processor).__name__}. "
            "Load one with transformers.AutoProcessor."
        )
    return extractor, tokenizer


def is_tts_processor(processor: Any) -> bool:
    """Return whether the processor's model generates speech, as CSM and Dia do."""
    has_codec = getattr(processor, "audio_tokenizer", None) is not None
    return has_codec or "input_values_cutoffs" in getattr(processor, "model_input_names", ())


def call_processor(processor: Any, **arguments: Any) -> ProcessorOutput:
    """Return the processor's result as arrays. Tensors are requested, because some processors return nothing else."""
    given: Mapping[str, Any] = processor(return_tensors="pt", **arguments)
    return {key: value.numpy(force=True) for key, value in given.items() if hasattr(value, "numpy")}


def trial_clip(samples: int, seed: int = 0) -> Samples:
    """Return noise whose loudness rises and falls, so that its frames differ like frames of speech."""
    noise = np.random.default_rng(seed).standard_normal(samples, np.float32)
    loudness = 0.11 + 0.1 * np.sin(np.arange(samples, dtype=np.float32) / _SWELL_SAMPLES)
    return np.asarray(noise * loudness, np.float32)
