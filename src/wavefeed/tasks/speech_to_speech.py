"""Speech to speech, for SpeechT5 and ArTST in fairseq or Hugging Face."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.audio.load import load_clip, probe_seconds
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.measuring import measure
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.features.logmel import LogMel
from wavefeed.plan.budget import LazyCosts
from wavefeed.storage.arrays import read_array
from wavefeed.tasks.padding import integers, lengths, mask, padded
from wavefeed.tasks.speech import Speech, SpeechTask, standardised
from wavefeed.text.layout import IGNORED
from wavefeed.timing import stage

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
                frames = self._mel(target).numpy()
            return {
                "id": row._index,
                "source": standardised(source, EPSILON) if self._normalize else source,
                "target": frames,
                "spkembs": self._speaker(row),
                "audio_name": row["audio"],
                "tgt_name": str(row[TARGET]),
            }

    def collate(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        sources, targets, speakers = (
            [np.asarray(example[key]) for example in examples] for key in ("source", "target", "spkembs")
        )
        source, speaker = padded(sources, 0), padded(speakers, 0)
        if not self._fairseq:
            return {
                "input_values": source,
                "attention_mask": mask(lengths(sources), source.shape[1]),
                "labels": padded(targets, IGNORED, multiple=self._factor),
                "speaker_embeddings": speaker,
            }
        target, source_lengths, target_lengths = padded(targets, 0), lengths(sources), lengths(targets)
        emitted = target.numpy()[:, self._factor - 1 :: self._factor]
        previous = np.empty_like(emitted, order="C")
        previous[:, :1], previous[:, 1:] = 0, emitted[:, :-1]
        return {
            "id": integers([example["id"] for example in examples]),
            "name": [f"{_dotted(example['audio_name'])}-{_dotted(example['tgt_name'])}.wav" for example in examples],
            "tgt_name": [example["tgt_name"] for example in examples],
            "net_input": {
                "source": source,
                "padding_mask": ~mask(source_lengths, source.shape[1], bool),
                "prev_output_tokens": torch.from_numpy(previous),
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
        return int((batch["labels"][..., 0] != IGNORED).sum()) if "labels" in batch else None

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The longer of source and target."""
        return lambda: np.maximum(
            self._speech.cost(corpus.durations), measure(corpus, "seconds", lambda row: row.path(TARGET), probe_seconds)
        ), None

    def _speaker(self, row: Row) -> NDArray[np.float32]:
        stored = row[SPEAKER]
        in_row = isinstance(stored, list | tuple | np.ndarray | torch.Tensor)
        vector = np.asarray(stored) if in_row else read_array(row.path(SPEAKER))
        if vector.dtype.kind not in "fi" or vector.size != self._speaker_size or vector.size not in vector.shape:
            raise Error(
                f"its speaker vector is {vector.dtype} shaped {vector.shape}, not {self._speaker_size} numbers. "
                "Replace it, or set speaker_size=."
            )
        if not np.isfinite(vector).all():
            raise Error("its speaker vector holds NaN or infinite values. Compute it again.")
        return vector.reshape(-1).astype(np.float32)


def _dotted(path: str) -> str:
    return path.removesuffix(".wav").replace("/", ".")
