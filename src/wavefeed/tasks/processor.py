"""Hugging Face's models of one clip and its text, through their own processors."""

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
from wavefeed.tasks.parts.processors.trials import Values, called, parts_of, speaks
from wavefeed.tasks.parts.texts import Counts, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import TextEncoder
from wavefeed.text.special_tokens import AllowedSpecial


class Processor(Task):
    """The batch that a processor gives for clips and their texts, with `labels` as its model's loss needs them.

    It is for recognisers, such as Wav2Vec2-BERT, Parakeet, Moonshine and Speech2Text, and for the text-to-speech models
    CSM and Dia. For a recogniser, a corpus without transcripts gives no labels.

    Args:
        processor: The model's.
        loss: A recogniser's: "ctc" or "decoder", and for Parakeet "ctc", "tdt" or "rnnt". By default it is inferred
            from the processor and its tokenizer.
        eos_id: The token that ends a decoder's labels, if the tokenizer names none.
        options: Further keyword arguments for each call of the processor, such as CSM's `depth_decoder_labels_ratio`.
        augment, allowed_special: As for `ASR`.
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
        extractor, tokenizer = parts_of(processor)
        options = dict(options or {})
        self._labels: RecogniserLabels | None = None
        self._spoken_batch = partial(spoken_batch, processor, options)
        if speaks(processor):
            if loss is not None or eos_id is not None:
                raise SettingError("loss= and eos_id= are for recognisers. This processor makes its own labels.")
            self._encode = TextEncoder(tokenizer, allowed_special)
            self._speech = ProcessorInput(extractor, self._spoken_batch, augment)
        else:
            _refuse_other_families(processor)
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
                return {"clip": clip, **self._labels.of(row.text())}
            self._encode.special.refuse_in(row.text())
            self._encode(row.text())  # which raises an error if most of it is unknown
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
        """The rows for CTC and TDT, and otherwise the labels that are not padding."""
        if self._labels and "labels" in batch:
            return self._labels.count(batch["labels"])
        return super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The durations, and the lengths of a recogniser's labels."""
        seconds, _ = super().costs(corpus)
        return seconds, partial(self._lengths, corpus, self._labels) if self._labels else None

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """The length at which a recogniser's processor would cut a clip."""
        return self._speech.limits(lambda: corpus.durations)

    def _lengths(self, corpus: Corpus, labels: RecogniserLabels) -> Counts:
        encode = self._encode
        counts = token_counts(corpus, Row.text, encode.count, "plain", encode.fingerprint)
        return counts + labels.added_tokens


def _refuse_other_families(processor: Any) -> None:
    name = type(processor).__name__
    if getattr(processor, "audio_token", None):
        raise SettingError(f"{name} is that of an audio LLM. Use tasks.Chat.")
    if name.startswith("Whisper"):
        raise SettingError("Whisper's labels need a language and a task. Use tasks.Whisper.")
    if name.startswith(("Clap", "PeAudio")):
        raise SettingError(
            f"{name} is for a contrastive model, which takes no labels. Write a wavefeed.Task that calls it."
        )
    if name.startswith(("Musicgen", "Parler")):
        raise SettingError(f"{name} makes no labels. Prepare the codes, and use tasks.CodecTTS.")


def _audio_values(processor: Any, options: Mapping[str, Any], clips: list[Samples]) -> Values:
    rate = parts_of(processor)[0].sampling_rate
    values = called(processor, audio=clips, sampling_rate=rate, **{"padding": True, **options})
    if prompts := {"input_ids", "decoder_input_ids"} & set(values):
        raise SettingError(
            f"{type(processor).__name__} writes a prompt as {min(prompts)}, and how labels follow that is not known. "
            "Write a wavefeed.Task that calls it."
        )
    return values
