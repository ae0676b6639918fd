"""Speech to speech, for SpeechT5 and ArTST in fairseq or Hugging Face."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import load_clip, probe_seconds
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.measures import measure
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.features.logmel import LogMel
from wavefeed.plan.budget import LazyCosts
from wavefeed.storage.arrays import read_array
from wavefeed.tasks.parts.audio_input import Speech, SpeechTask, standardised
from wavefeed.tasks.parts.padding import integers, lengths, mask, padded
from wavefeed.tasks.parts.pending import Pending, Wave
from wavefeed.text.marks import IGNORED
from wavefeed.timing import stage
from wavefeed.workers.transport import empty

TARGET, SPEAKER = "target_audio", "speaker_embedding"
EPSILON = 1e-5  # fairseq normalises with layer_norm


class SpeechToSpeech(SpeechTask):
    """The source's samples, the target's log-mel frames and a speaker vector.

    Beside its audio, a row has `target_audio`, a path, and `speaker_embedding`, a vector or the path of a .npy file.

    Args:
        layout: "fairseq" or "huggingface".
        features: The target's `LogMel`. Both sides are resampled to its rate.
        normalize: Give the source zero mean and unit variance.
        reduction_factor: The frames that the decoder emits a step. By default 1 for fairseq and 2 for Hugging Face.
        speaker_size: The length of a speaker vector.
        augment: As for `ASR`, without SpecAugment or Crop. It changes the source alone.
    """

    def __init__(
        self,
        *,
        layout: str = "fairseq",
        features: LogMel | None = None,
        normalize: bool = False,
        reduction_factor: int | None = None,
        speaker_size: int = 512,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        one_of("layout", layout, ("fairseq", "huggingface"))
        if not isinstance(features, LogMel | None):
            raise SettingError(f"features must be a wavefeed.features.LogMel, not {features!r}.")
        self._fairseq, self._mel, self._normalize = layout == "fairseq", features or LogMel(), normalize
        factor = (1 if self._fairseq else 2) if reduction_factor is None else reduction_factor
        self._factor = whole_number("reduction_factor", factor, least=1)
        self._speaker_size = whole_number("speaker_size", speaker_size, least=1)
        self._speech = Speech(None, self._mel.rate, augment, samples_only=True)
        self._speech.refuse_crop("the target")

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            source = self._speech.samples(row, rng)
            target, _ = load_clip(row.path(TARGET), self._mel.rate, None, None, None)
            with stage("features"):
                frames = Wave.of(self._mel, target, rng) if self._speech.deferred else self._mel._frames(target, rng)
            return {
                "id": row._index,
                "source": standardised(source, EPSILON) if self._normalize else source,
                "target": frames,
                "spkembs": self._speaker(row),
                "audio_name": row["audio"],
                "tgt_name": str(row[TARGET]),
            }

    def _collated(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        sources, speakers = ([np.asarray(example[key]) for example in examples] for key in ("source", "spkembs"))
        source, speaker, source_lengths = padded(sources, 0), padded(speakers, 0), lengths(sources)
        target, target_lengths = self._padded([example["target"] for example in examples])
        if not self._fairseq:
            return {
                "input_values": source,
                "attention_mask": mask(source_lengths, source.shape[1]),
                "labels": target,
                "speaker_embeddings": speaker,
            }
        previous = None
        if not self._speech.deferred:
            emitted = target[:, self._factor - 1 :: self._factor]
            previous = empty(emitted.shape, emitted.dtype)
            previous[:, :1], previous[:, 1:] = 0, emitted[:, :-1]
        return {
            "id": integers([example["id"] for example in examples]),
            "name": [f"{_dotted(example['audio_name'])}-{_dotted(example['tgt_name'])}.wav" for example in examples],
            "tgt_name": [example["tgt_name"] for example in examples],
            "net_input": {
                "source": source,
                "padding_mask": _inverted(mask(source_lengths, source.shape[1], bool)),
                "prev_output_tokens": previous,
                "tgt_lengths": target_lengths // self._factor,
                "spkembs": speaker,
                "task_name": "s2s",
            },
            "labels": 1 - mask(target_lengths - 1, target.shape[1], np.float32),
            "dec_target": target,
            "dec_target_lengths": target_lengths,
            "src_lengths": source_lengths,
            "task_name": "s2s",
            "ntokens": int(source_lengths.sum()),
            "target": target,
        }

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The targets' frames."""
        if "dec_target_lengths" in batch:
            return int(batch["dec_target_lengths"].sum())
        if isinstance(batch.get("labels"), Pending):
            return int(batch["labels"].frames.sum())
        return int((batch["labels"][..., 0] != IGNORED).sum()) if "labels" in batch else None

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The longer of source and target."""
        return lambda: np.maximum(
            self._speech.cost(corpus.durations), measure(corpus, "seconds", lambda row: row.path(TARGET), probe_seconds)
        ), None

    def _padded(self, targets: list[Any]) -> tuple[Any, NDArray[np.int64]]:
        fill, multiple = (0, 1) if self._fairseq else (IGNORED, self._factor)
        if self._speech.deferred:
            return (pending := Pending.of(self._mel, targets, fill, multiple)), pending.frames
        return padded(list(map(np.asarray, targets)), fill, multiple=multiple), lengths(targets)

    def _extractor(self) -> LogMel:
        return self._mel

    def _with_frames(self, batch: dict[str, Any], key: str, frames: Any) -> dict[str, Any]:
        if not self._fairseq:
            return batch | {key: frames}
        previous = frames[:, self._factor - 1 :: self._factor].roll(1, 1)
        previous[:, :1] = 0
        net_input = batch["net_input"] | {"prev_output_tokens": previous}
        return batch | {"net_input": net_input, "dec_target": frames, "target": frames}

    def _speaker(self, row: Row) -> NDArray[np.float32]:
        stored = row[SPEAKER]
        in_row = isinstance(stored, list | tuple) or hasattr(stored, "shape")
        vector = np.asarray(stored) if in_row else read_array(row.path(SPEAKER))
        if vector.dtype.kind not in "fi" or vector.size != self._speaker_size or vector.size not in vector.shape:
            raise Error(
                f"its speaker vector is {vector.dtype} shaped {vector.shape}, not {self._speaker_size} numbers. "
                "Replace it, or set speaker_size=."
            )
        if not np.isfinite(vector).all():
            raise Error("its speaker vector holds NaN or infinite values. Compute it again.")
        return vector.reshape(-1).astype(np.float32)


def _inverted(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.logical_not(flags, out=flags)


def _dotted(path: str) -> str:
    return path.removesuffix(".wav").replace("/", ".")
