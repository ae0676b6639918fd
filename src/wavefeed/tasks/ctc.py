"""Hugging Face's CTC recognisers, such as wav2vec 2.0, HuBERT and WavLM."""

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

_EPSILON = 1e-7  # as in Wav2Vec2FeatureExtractor


class CTC(ASR):
    """A task for wav2vec 2.0, HuBERT and other CTC models in transformers that take samples.

    **Rows** need audio and `text`. A corpus without a `text` column gives no `labels`.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_values` | (B, samples) | float32 | 0 |
    | `attention_mask` | (B, samples), only if the model takes a mask | int64 | 0 |
    | `labels` | (B, tokens) | int64 | -100 |

    - **Cost:** the duration in seconds, and the transcript's tokens.
    - **Limits:** none.
    - **`num_targets`:** the rows, which matches `ctc_loss_reduction="mean"`. Do not weight a summed loss.
    - **Augmentations:** all sample augmentations. `Crop` only if the batch has no labels. No `SpecAugment`.
    - **Stored features** are not used.

    Args:
        tokenizer: The model's processor or tokenizer. A processor also gives the defaults of `normalize`,
            `attention_mask` and `rate`. With only a feature extractor, or with None, the batch has no labels.
        normalize: Scale each clip to zero mean and unit variance, computed without padding. The default is the
            processor's setting, or else True.
        attention_mask: Whether the batch has an `attention_mask`. Models with group norm take none. The default is the
            processor's setting, or else True.
        rate: The sample rate in Hz that audio is resampled to. The default is the processor's rate, or else 16,000.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.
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
        """Return None, which counts the rows.

        With the reduction "mean", CTC divides each row's loss by its number of tokens and then averages over the rows.
        """
        return None

    def _is_transcribed(self, columns: Container[str]) -> bool:
        return self._encode is not None and "text" in columns
