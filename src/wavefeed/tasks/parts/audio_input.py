"""From a clip to a model's speech input: resampled, augmented and made into frames."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import load_clip
from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation, Chain
from wavefeed.corpus import prepared
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Seconds
from wavefeed.corpus.row import Row
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.features.base import Features
from wavefeed.storage.ark import Matrix, matrix_at
from wavefeed.tasks.native import NativeTask
from wavefeed.tasks.parts.feature_folder import prepared_frames
from wavefeed.tasks.parts.padding import integers, padded
from wavefeed.tasks.parts.pending import Pending, Wave
from wavefeed.timing import stage

Extractor = Callable[[Samples], Any]


class Clip(NamedTuple):
    values: NDArray[np.float32]
    length: int
    """Whisper's features have a few more values than that: the clip's edge, and one frame of the silence after it."""
    wave: Wave | None = None
    """In place of `values`, where the loader computes them."""


class Speech:
    """With `samples_only`, a model takes no frames, so a corpus's prepared features are left aside."""

    deferred = False
    """Whether the features are left for the loader to compute."""

    def __init__(
        self,
        features: Extractor | None,
        rate: int | None,
        augment: Sequence[Augmentation] = (),
        *,
        samples_only: bool = False,
    ) -> None:
        if features is not None and (isinstance(features, type) or not callable(features)):
            raise SettingError(f"features must be an extractor such as wavefeed.features.Fbank(), not {features!r}.")
        self._features, self._own = features, features if isinstance(features, Features) else None
        self.rate = (self._own.rate if self._own else 16_000) if rate is None else whole_number("rate", rate, least=1)
        if self._own and self._own.rate != self.rate:
            raise SettingError(
                f"rate={rate}, but the features are made for {self._own.rate} Hz. Give both the same rate."
            )
        self.augment, self._samples_only = Chain(augment), samples_only
        if samples_only and self.augment.on_frames:
            raise SettingError("SpecAugment masks features, but this task gives samples. Leave it out.")
        self.window_seconds = self._own._window_seconds if self._own else None

    def samples(self, row: Row, rng: np.random.Generator) -> Samples:
        return self.augment.for_row(row).of_row(row, self.rate, rng)

    def of_row(self, row: Row, rng: np.random.Generator) -> Clip:
        if not self._samples_only and (facts := row._table.prepared.get(prepared.FEATURES)) and row[prepared.FEATURES]:
            return self._of_stored(prepared_frames(row, prepared.FEATURES), facts, rng, row[prepared.FEATURES_LENGTH])
        if matrix := stored_matrix(row):
            return self._of_stored(matrix.read(), {}, rng)
        return self._of_samples(self.samples(row, rng), rng)

    def of_file(self, row: Row, location: str, rng: np.random.Generator) -> Clip:
        if matrix := matrix_at(location):
            return self._of_stored(matrix.read(), {}, rng)
        samples, _ = load_clip(location, self.rate, None, None, None)
        return self._of_samples(self.augment.for_row(row).of_samples(samples, self.rate, rng), rng)

    def collate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        speech: Any = self.pending(clips) or np.zeros((0, 0, self._own.width) if self._own else (0, 0), np.float32)
        if clips and not self.deferred:
            speech = padded([self._own._padded(clip.values) if self._own else clip.values for clip in clips], 0)
        return {"speech": speech, "speech_lengths": integers([clip.length for clip in clips])}

    def pending(self, clips: Sequence[Clip]) -> Pending | None:
        waves = [clip.wave for clip in clips if clip.wave]
        return Pending.of(self._own, waves) if self._own and waves else None

    def refuse_crop(self, what: str, remedy: str = "") -> None:
        if self.augment.crops:
            raise SettingError(f"Crop would cut the audio, but {what} is kept whole. Leave it out{remedy}.")

    def check(self, corpus: Corpus) -> None:
        """Refuse, before training, prepared features that cannot serve."""
        kinds = [] if self._samples_only else prepared.kinds_of(corpus, prepared.FEATURES)
        if len(kinds) > 1 and not self._own:
            raise SettingError(
                "the corpus's parts do not have the same prepared features. Prepare all alike, or pass features=."
            )
        for facts in filter(None, kinds):
            self._check_stored(facts)

    def cost(self, seconds: Seconds) -> Seconds:
        """The most seconds that clips of these durations take up in a batch. A duration of 0 stands for no clip."""
        return self.augment.longest(seconds) if self.window_seconds is None else np.sign(seconds) * self.window_seconds

    def stored_frames(self, corpus: Corpus) -> NDArray[np.int64] | None:
        """Each row's `Clip.length`, where only its prepared features can tell."""
        if self._own or not any(prepared.kinds_of(corpus, prepared.FEATURES)):
            return None
        return prepared.lengths(corpus, prepared.FEATURES)

    def most_frames(self, seconds: Seconds) -> NDArray[np.int64]:
        """The largest `Clip.length` that clips of these durations can have."""
        samples = np.ceil(self.augment.longest(seconds) * self.rate - 1e-6).astype(np.int64)
        if self._features is None:
            return samples
        if self._own:
            return for_each_value(self._own.frame_count, samples)
        function, tenth = self._features, -(-self.rate // 10)  # all that can be done with a function is to try it
        return for_each_value(
            lambda count: count and len(function(np.zeros(count * tenth, np.float32))), -(-samples // tenth)
        )

    def masked(self, frames: NDArray[Any], rng: np.random.Generator, bins: int | None = None) -> None:
        """Apply SpecAugment in place."""
        if not self.augment.on_frames:
            return
        if frames.ndim != 2:
            raise SettingError("SpecAugment masks features shaped (frames, bins). Give the task features=.")
        with stage("augment"):
            for masks in filter(None, self.augment.masks(len(frames), bins or frames.shape[1], rng)):
                masks.apply(frames, bins or frames.shape[1])

    def _of_samples(self, samples: Samples, rng: np.random.Generator) -> Clip:
        if self.deferred and self._own:
            wave = Wave.of(self._own, samples, rng)
            wave.masks.extend(self.augment.masks(wave.frames, self._own._bins, rng))
            return Clip(wave.samples, wave.frames, wave)
        with stage("features"):
            if self._own:
                clip = Clip(self._own._frames(samples, rng), self._own.frame_count(len(samples)))
            else:
                values = np.asarray(self._features(samples), np.float32) if self._features else samples
                clip = Clip(values.copy() if self.augment.on_frames else values, len(values))
        self.masked(clip.values[: clip.length], rng, self._own._bins if self._own else None)
        return clip

    def _of_stored(
        self, frames: NDArray[Any], facts: prepared.Facts, rng: np.random.Generator, length: int | None = None
    ) -> Clip:
        self._check_stored(facts)
        frames = frames.astype(np.float32, copy=False)
        frames = self._own._from_stored(frames, facts.get("settings")) if self._own else frames[:length]
        clip = Clip(frames, length if length and self.window_seconds else len(frames))
        self.masked(clip.values[: clip.length], rng, self._own._bins if self._own else facts.get("bins"))
        return clip

    def _check_stored(self, facts: prepared.Facts) -> None:
        if self.deferred:
            raise SettingError("features_on= computes features from audio, but these are stored. Leave it out.")
        remedy = "Leave them out" + ", or read the audio with corpus.with_columns(features=None)" * bool(facts)
        if self.augment.on_samples or (self._features and not self._own):
            raise Error(
                f"it holds stored features, but augmenting samples and a function as features= need audio. {remedy}."
            )
        if self._own and facts.get("kind") in ("encoder", "function"):
            raise SettingError(f"features= is given, but the corpus has prepared ones of another kind. {remedy}.")
        if self._own and "settings" in facts:
            self._own._check_stored(facts["settings"])


class SpeechTask(NativeTask):
    """A task that reads audio, and so takes `augment=`."""

    _speech: Speech

    def _variants(self) -> list[Self]:
        variants = []
        for chain in self._speech.augment.variants:
            variants.append(task := self._copy())
            task._speech.augment = chain
        return variants

    def _deferring(self) -> tuple[Self, Features]:
        """This task with its features left pending, and their extractor."""
        if (features := self._extractor()) is None:
            raise SettingError("features_on= needs a task whose features= is one of wavefeed.features.")
        task = self._copy()
        task._speech.deferred = True
        return task, features

    def _extractor(self) -> Features | None:
        return self._speech._own

    def _with_frames(self, batch: dict[str, Any], key: str, frames: Any) -> dict[str, Any]:
        """The batch, given the tensor that was pending under `key`."""
        return batch | {key: frames}

    def _copy(self) -> Self:
        task = copy.copy(self)
        task._speech = copy.copy(self._speech)
        return task


def stored_matrix(row: Row) -> Matrix | None:
    """The row's features, if they lie in a Kaldi ark in place of audio."""
    matrix = matrix_at(row._table.location(row._number))
    if matrix and row.get("start") is not None:
        raise Error("it is a segment of stored features, which cannot be cut. Open with columns={'start': None}.")
    return matrix


def standardised(samples: Samples, epsilon: float) -> Samples:
    """Zero mean and unit variance."""
    return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + np.float32(epsilon)), np.float32)


def for_each_value(function: Callable[[int], int], values: NDArray[np.int64]) -> NDArray[np.int64]:
    """`function` of each of `values`, called once for each distinct one."""
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()], np.int64)[places]
