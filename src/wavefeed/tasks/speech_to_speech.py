"""Speech to speech, for SpeechT5 and ArTST in fairseq or Hugging Face."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.features.logmel import LogMel
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.file_names import TARGET_AUDIO
from wavefeed.tables.row import Row, blame
from wavefeed.tables.sizes import clip_durations
from wavefeed.tasks.parts.audio_input import AudioInput, ClipInput, standardised
from wavefeed.tasks.parts.padding import integers, lengths, mask, pad
from wavefeed.tasks.parts.pending import Pending
from wavefeed.tasks.task import Task
from wavefeed.text.marks import IGNORED
from wavefeed.workers.transport import empty

SPEAKER = "speaker_embedding"
EPSILON = 1e-5  # fairseq normalises with layer_norm


class SpeechToSpeech(Task):
    """A task for speech-to-speech models such as SpeechT5 and ArTST, as in voice conversion.

    **Rows** need audio (the source), `target_audio` (a path), and `speaker_embedding` (a vector, or the path of a
    `.npy` file). The source stays as samples, and the target becomes `LogMel` frames.

    In the tables, r is `reduction_factor` and L is the number of frames in the longest target. The **fairseq layout**
    is the default:

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `net_input["source"]` | (B, samples) | float32 | 0 |
    | `net_input["padding_mask"]` | (B, samples) | bool | **true** |
    | `net_input["prev_output_tokens"]` | (B, ⌊L / r⌋, 80) | float32 | 0 |
    | `net_input["tgt_lengths"]` | (B,): ⌊length / r⌋ | int64 | |
    | `net_input["spkembs"]` | (B, 512) | float32 | |
    | `dec_target`, `target` | (B, L, 80) | float32 | 0 |
    | `dec_target_lengths` | (B,), in frames | int64 | |
    | `labels` | (B, L): 1 from a row's last real frame onwards, else 0 | float32 | 1 |
    | `id` | (B,): the rows' indexes in the corpus | int64 | |
    | `src_lengths` | (B,), in samples | int64 | |
    | `ntokens` | The sum of `src_lengths` | int | |
    | `name` | A list: both paths of each row, joined into a file name | str | |
    | `tgt_name` | A list of the targets' paths | str | |
    | `task_name`, `net_input["task_name"]` | `"s2s"` | str | |

    `prev_output_tokens` is a frame of zeros, followed by the target's frames r - 1, 2r - 1 and so on, without the last.
    The **Hugging Face layout** has:

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_values` | (B, samples) | float32 | 0 |
    | `attention_mask` | (B, samples) | int64 | 0 |
    | `labels` | (B, L, 80), with L rounded up to a multiple of r | float32 | -100 |
    | `speaker_embeddings` | (B, 512) | float32 | |

    - **Cost:** the seconds of the source or the target, whichever is longer. There is no cost in tokens.
    - **Limits:** none.
    - **`num_targets`:** the targets' frames.
    - **Augmentations:** all sample augmentations, on the source only. No `Crop` and no `SpecAugment`.
    - **Stored features** are not used.

    Args:
        layout: `"fairseq"` or `"huggingface"`.
        features: The `LogMel` extractor for the target. Source and target are both resampled to its sample rate. The
            default is `LogMel()`, with 80 mel bins.
        normalize: Scale the source to zero mean and unit variance.
        reduction_factor: The number of frames that the decoder emits per step. The default is 1 for fairseq and 2 for
            Hugging Face.
        speaker_size: The length of a speaker embedding.
        augment: The augmentations to apply to the source, in order. See `wavefeed.AudioInput`.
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
        features = features or LogMel()
        self._fairseq = layout == "fairseq"
        self._normalize = normalize
        if reduction_factor is None:
            reduction_factor = 1 if self._fairseq else 2
        self._factor = whole_number("reduction_factor", reduction_factor, minimum=1)
        self._speaker_size = whole_number("speaker_size", speaker_size, minimum=1)
        self._source = AudioInput(rate=features.rate, augment=augment, samples_only=True)
        self._source.refuse_crop("the target")
        self._target = AudioInput(features=features)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            source = self._source.read(row, rng).values
            return {
                "id": row.index,
                "source": standardised(source, EPSILON) if self._normalize else source,
                "target": self._target.read(row, rng, row.clip(TARGET_AUDIO)).values,
                "spkembs": self._speaker(row),
                "audio_name": row["audio"],
                "tgt_name": str(row[TARGET_AUDIO]),
            }

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        # fairseq's dataset passes its items, which hold tensors.
        sources = [np.asarray(example["source"]) for example in examples]
        targets = [_without_tensor(example["target"]) for example in examples]
        speakers = pad([np.asarray(example["spkembs"]) for example in examples])
        source = pad(sources)
        source_lengths = lengths(sources)
        inputs = [ClipInput(target, len(target)) for target in targets]
        if not self._fairseq:
            return {
                "input_values": source,
                "attention_mask": mask(source_lengths, source.shape[1]),
                "labels": self._target.collate(inputs, value=IGNORED, multiple=self._factor)[0],
                "speaker_embeddings": speakers,
            }
        target, target_lengths = self._target.collate(inputs)
        pending = isinstance(target, Pending)  # if so, `after_features` fills in the keys that need its values
        return {
            "id": integers([example["id"] for example in examples]),
            "name": [f"{_dotted(example['audio_name'])}-{_dotted(example['tgt_name'])}.wav" for example in examples],
            "tgt_name": [example["tgt_name"] for example in examples],
            "net_input": {
                "source": source,
                "padding_mask": _inverted(mask(source_lengths, source.shape[1], bool)),
                "prev_output_tokens": None if pending else self._previous_frames(target),
                "tgt_lengths": target_lengths // self._factor,
                "spkembs": speakers,
                "task_name": "s2s",
            },
            "labels": 1 - mask(target_lengths - 1, target.shape[1], np.float32),
            "dec_target": target,
            "dec_target_lengths": target_lengths,
            "src_lengths": source_lengths,
            "task_name": "s2s",
            "ntokens": int(source_lengths.sum()),
            "target": None if pending else target,
        }

    def after_features(self, batch: dict[str, Any]) -> dict[str, Any]:
        if not self._fairseq:
            return batch
        target = batch["dec_target"]
        previous = target[:, self._factor - 1 :: self._factor].roll(1, 1)
        previous[:, :1] = 0
        return batch | {"net_input": batch["net_input"] | {"prev_output_tokens": previous}, "target": target}

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """Return the number of frames in the targets."""
        if "dec_target_lengths" in batch:
            return int(batch["dec_target_lengths"].sum())
        labels = batch.get("labels")
        if isinstance(labels, Pending):
            return int(labels.contents.frame_counts.sum())
        return None if labels is None else int((labels[..., 0] != IGNORED).sum())

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return the seconds of the source or the target, whichever is longer."""

        def seconds() -> NDArray[np.float64]:
            source = self._source.most_seconds(corpus.durations)
            return np.maximum(source, clip_durations(corpus.view, lambda row: row.clip(TARGET_AUDIO)))

        return seconds, None

    def _check_stored_features(self, corpus: Corpus) -> None:
        """Check nothing: prepared features belong to the source, which this task reads as samples."""

    def _previous_frames(self, target: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the decoder's input: a frame of zeros, then the last frame of each step except the last step."""
        emitted = target[:, self._factor - 1 :: self._factor]
        previous = empty(emitted.shape, emitted.dtype)
        previous[:, :1] = 0
        previous[:, 1:] = emitted[:, :-1]
        return previous

    def _speaker(self, row: Row) -> NDArray[np.float32]:
        vector = row.array(SPEAKER)
        if vector.dtype.kind not in "fi" or vector.size != self._speaker_size or vector.size not in vector.shape:
            raise Error(
                f"its speaker vector is {vector.dtype} shaped {vector.shape}, not {self._speaker_size} numbers. "
                "Replace it, or set speaker_size=."
            )
        if not np.isfinite(vector).all():
            raise Error("its speaker vector holds NaN or infinite values. Compute it again.")
        return vector.reshape(-1).astype(np.float32)


def _without_tensor(frames: Any) -> Any:
    return frames.numpy(force=True) if hasattr(frames, "detach") else frames


def _inverted(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.logical_not(flags, out=flags)


def _dotted(path: str) -> str:
    return path.removesuffix(".wav").replace("/", ".")
