"""Hugging Face's CTC recognisers: wav2vec 2.0, HuBERT, WavLM and their kin."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.errors import SettingError
from wavefeed.tables.row import Row
from wavefeed.tasks.asr import ASR
from wavefeed.tasks.parts.audio_input import AudioInput, standardised
from wavefeed.tasks.parts.padding import lengths, mask, pad
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial

_EPSILON = 1e-7  # Wav2Vec2FeatureExtractor's


class CTC(ASR):
    """Batches of `input_values`, `attention_mask` and `labels`. A corpus without transcripts gives no labels.

    Args:
        tokenizer: The model's processor, whose settings are the defaults below, or a tokenizer. A feature extractor
            alone, or None, gives no labels.
        normalize: Give each clip zero mean and unit variance, over its own samples alone. True without a processor.
        attention_mask: Whether the model takes one; those with group norm do not. True without a processor.
        rate: 16,000 Hz without a processor.
        augment, allowed_special: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Any = None,
        *,
        normalize: bool | None = None,
        attention_mask: bool | None = None,
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
        allowed_special: AllowedSpecial = (),
    ) -> None:
        is_extractor = hasattr(tokenizer, "sampling_rate") and not hasattr(tokenizer, "encode")
        extractor = getattr(tokenizer, "feature_extractor", tokenizer if is_extractor else None)
        if extractor is not None:
            if extractor.model_input_names[0] != "input_values":
                raise SettingError(
                    f"CTC gives waveforms, but this processor's model takes {extractor.model_input_names[0]}. "
                    "Use tasks.Processor."
                )
            tokenizer = getattr(tokenizer, "tokenizer", None)
        super().__init__(tokenizer=tokenizer, allowed_special=allowed_special)
        rate = rate or getattr(extractor, "sampling_rate", None)
        self._speech = AudioInput(rate=rate, augment=augment, samples_only=True)
        self._normalize = getattr(extractor, "do_normalize", True) if normalize is None else normalize
        self._masked = getattr(extractor, "return_attention_mask", True) if attention_mask is None else attention_mask

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        example = super().example(row, rng)
        samples = example.pop("speech").values
        return example | {"samples": standardised(samples, _EPSILON) if self._normalize else samples}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        clips = [example["samples"] for example in examples]
        batch = {"input_values": pad(clips, 0)}
        if self._masked:
            batch["attention_mask"] = mask(lengths(clips), max(map(len, clips)))
        if "text" in examples[0]:
            batch["labels"] = pad([example["text"] for example in examples], IGNORED)
        return batch

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The rows. A CTC loss with the reduction "mean" divides each row's by its tokens, and is a mean over rows."""
        return None

    def _is_transcribed(self, columns: Container[str]) -> bool:
        return self._encode is not None and "text" in columns
