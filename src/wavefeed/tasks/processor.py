"""Hugging Face's recognisers and text-to-speech models, through their processors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.limit import Limit
from wavefeed.tasks.parts.padding import padded_columns
from wavefeed.tasks.parts.processors.processor_input import ProcessorInput
from wavefeed.tasks.parts.processors.recogniser_labels import RecogniserLabels
from wavefeed.tasks.parts.processors.spoken_batch import spoken_batch
from wavefeed.tasks.parts.processors.trials import (
    ProcessorOutput,
    call_processor,
    extractor_and_tokenizer,
    is_tts_processor,
)
from wavefeed.tasks.parts.texts import RowCounts, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import TextEncoder
from wavefeed.text.special_tokens import AllowedSpecial


class Processor(Task):
    """A task that gives the batch of a Hugging Face processor, with `labels` as the model's loss needs them.

    It is for recognisers such as Wav2Vec2-BERT, Parakeet, Moonshine and Speech2Text, and for the text-to-speech models
    CSM and Dia. It is tested with their processors and small untrained models.

    **Rows** need audio and `text`. For a recogniser, a corpus without a `text` column gives no labels.

    The batch goes into `model(**batch)` as it is. The processor decides the audio keys, such as `input_features` and
    `attention_mask`. A recogniser also gets `labels`, shaped (B, tokens), as int64:

    | `loss` | Models | `labels` | Padding | `num_targets` |
    | --- | --- | --- | --- | --- |
    | `"ctc"` | Wav2Vec2-BERT | The text's tokens | -100 | The rows |
    | `"ctc"`, `"tdt"` | Parakeet | The text's tokens | the pad id | The rows |
    | `"rnnt"` | Parakeet | The text's tokens | the blank | The labels |
    | `"decoder"` | Moonshine, Speech2Text | The text's tokens and the end token | -100 | The labels |

    Parakeet also gets `decoder_input_ids`: the blank and the text's tokens, padded with the pad id. A model with a
    decoder adds its start token itself. For `wavefeed.loss_weights`, load a CTC model with `ctc_loss_reduction="mean"`.
    Moonshine's config needs a `pad_token_id`. The RNN-T loss needs torchaudio, and is untested.

    For CSM and Dia, the processor makes the whole batch from each row's clip and text. CSM gets one turn per row, and
    Dia's processor runs its codec in the workers. The processor's random choices follow the loader's seed.

    **Features.** If one of `wavefeed.features` matches the processor's feature extractor on a trial batch, within 2e-3,
    wavefeed computes the features itself, and `features_on=` works. That is so for the extractors of Whisper, Parakeet,
    Wav2Vec2-BERT and Speech2Text with their usual settings. Any other extractor is called in the workers.

    - **Cost:** the duration in seconds, and the tokens of a recogniser's labels. CSM and Dia have no cost in tokens.
    - **Limits:** the length at which the processor would truncate a clip.
    - **`num_targets`:** as in the table. For CSM and Dia, the labels that are not -100.
    - **Augmentations:** all sample augmentations. `Crop` only if the batch has no labels. `SpecAugment` only if
      wavefeed computes the features.
    - **Stored features** are not used.

    Args:
        processor: The model's processor, from `transformers.AutoProcessor`.
        loss: The kind of a recogniser's loss. It is `"ctc"` or `"decoder"`, and for Parakeet `"ctc"`, `"tdt"` or
            `"rnnt"`. By default it is inferred from the processor and its tokenizer.
        eos_id: The id of the token that ends a decoder's labels. The default is the tokenizer's EOS.
        options: More keyword arguments for each call of the processor, such as CSM's `depth_decoder_labels_ratio`.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.
    """

    reads_text = True

    def __init__(
        self,
        processor: Any,
        *,
        loss: str | None = None,
        eos_id: int | None = None,
        options: Mapping[str, Any] | None = None,
        augment: Sequence[Augmentation] = (),
        allowed_special: AllowedSpecial = (),
    ) -> None:
        extractor, tokenizer = extractor_and_tokenizer(processor)
        options = dict(options or {})
        self._labels: RecogniserLabels | None = None
        self._spoken_batch = partial(spoken_batch, processor, options)
        if is_tts_processor(processor):
            if loss is not None or eos_id is not None:
                raise SettingError(
                    "loss= and eos_id= are for recognisers, but this processor makes the labels itself. Remove them."
                )
            self._encode = TextEncoder(tokenizer, allowed_special)
            self._speech = ProcessorInput(extractor, self._spoken_batch, augment)
        else:
            _check_model_family(processor)
            self._labels = RecogniserLabels(processor, loss, eos_id, allowed_special)
            self._encode = self._labels.encode
            self._speech = ProcessorInput(extractor, partial(_audio_values, processor, options), augment)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            clip = self._speech.read(row, rng)
            if self._labels and "text" not in row:
                return {"clip": clip}
            self._speech.refuse_crop("the transcript")
            if self._labels:
                return {"clip": clip, **self._labels.for_text(row.text())}
            self._encode.special.check_none_in(row.text())
            self._encode(row.text())  # raises an error if most of the text is unknown
            return {"clip": clip, "text": row.text(), "seed": int(rng.integers(2**63))}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        clips = [example["clip"] for example in examples]
        if self._labels:
            return self._speech.batch_of(clips) | padded_columns(examples, self._labels.padding)
        samples = [clip.values[0].values for clip in clips]
        return self._spoken_batch(samples, [example["text"] for example in examples], examples[0]["seed"])

    def after_features(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._speech.with_frames_joined(batch)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """Return None (the rows) for CTC and TDT, and otherwise the number of labels that are not padding."""
        if self._labels and "labels" in batch:
            return self._labels.count(batch["labels"])
        return super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return the durations, and the lengths of a recogniser's labels."""
        seconds, _ = super().costs(corpus)
        return seconds, partial(self._lengths, corpus, self._labels) if self._labels else None

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the length at which the processor would truncate a clip, if any row is longer."""
        return self._speech.limits(lambda: corpus.durations)

    def _lengths(self, corpus: Corpus, labels: RecogniserLabels) -> RowCounts:
        encode = self._encode
        counts = token_counts(corpus, Row.text, encode.count, "plain", encode.fingerprint)
        return counts + labels.added_tokens


def _check_model_family(processor: Any) -> None:
    name = type(processor).__name__
    if getattr(processor, "audio_token", None):
        raise SettingError(f"{name} is the processor of an audio LLM. Use tasks.Chat.")
    if name.startswith("Whisper"):
        raise SettingError("Whisper's labels need a language and a task. Use tasks.Whisper.")
    if name.startswith(("Clap", "PeAudio")):
        raise SettingError(
            f"{name} is for a contrastive model, which takes no labels. Write a wavefeed.Task that calls it."
        )
    if name.startswith(("Musicgen", "Parler")):
        raise SettingError(f"{name} makes no labels. Prepare the codes, and use tasks.CodecTTS.")


def _audio_values(processor: Any, options: Mapping[str, Any], clips: list[Samples]) -> ProcessorOutput:
    rate = extractor_and_tokenizer(processor)[0].sampling_rate
    values = call_processor(processor, audio=clips, sampling_rate=rate, **{"padding": True, **options})
    if prompts := {"input_ids", "decoder_input_ids"} & set(values):
        raise SettingError(
            f"{type(processor).__name__} writes a prompt as {min(prompts)}, and tasks.Processor cannot add labels to "
            "a prompt. Write a wavefeed.Task that calls it."
        )
    return values
