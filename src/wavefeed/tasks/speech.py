"""From a clip to a model's speech input: resampled, augmented and made into frames."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.audio.decoder import Samples
from wavefeed.audio.load import load_clip
from wavefeed.corpus.durations import Seconds
from wavefeed.corpus.row import Row
from wavefeed.errors import Error, SettingError, real_number, whole_number
from wavefeed.features.base import Features
from wavefeed.storage.ark import Matrix, matrix_at
from wavefeed.tasks.padding import integers, padded
from wavefeed.timing import stage

Extractor = Callable[[Samples], Any]
Augmentation = Callable[[Samples, int, np.random.Generator], Any]


class Clip(NamedTuple):
    values: NDArray[np.float32]
    length: int
    """Less than `len(values)` where the features pad every clip, as Whisper's do."""


class Speech:
    def __init__(self, features: Extractor | None, rate: int | None, augment: Sequence[Augmentation] = ()) -> None:
        if features is not None and (isinstance(features, type) or not callable(features)):
            raise SettingError(f"features must be an extractor such as wavefeed.features.Fbank(), not {features!r}.")
        if not isinstance(augment, Sequence) or not all(map(callable, augment)):
            raise SettingError(f"augment must be a list of functions of (samples, rate, rng), not {augment!r}.")
        self._features, self._own = features, features if isinstance(features, Features) else None
        self.rate = (self._own.rate if self._own else 16_000) if rate is None else whole_number("rate", rate, least=1)
        if self._own and self._own.rate != self.rate:
            raise SettingError(
                f"rate={rate}, but the features are made for {self._own.rate} Hz. Give both the same rate."
            )
        self._augment = [(step, real_number("stretch", getattr(step, "stretch", 1), least=1)) for step in augment]
        self.stretch = math.prod(stretch for _, stretch in self._augment)
        self.window_seconds = self._own._window_seconds if self._own else None

    def of_row(self, row: Row, rng: np.random.Generator) -> Clip:
        matrix = stored_matrix(row)
        return self._of_matrix(matrix) if matrix else self._of_samples(row.audio(self.rate), rng)

    def of_file(self, location: str, rng: np.random.Generator) -> Clip:
        matrix = matrix_at(location)
        return (
            self._of_matrix(matrix)
            if matrix
            else self._of_samples(load_clip(location, self.rate, None, None, None)[0], rng)
        )

    def collate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        empty = np.zeros((0, 0, self._own.width) if self._own else (0, 0), np.float32)
        speech = padded([clip.values for clip in clips], 0) if clips else torch.from_numpy(empty)
        return {"speech": speech, "speech_lengths": integers([clip.length for clip in clips])}

    def cost(self, seconds: Seconds) -> Seconds:
        """The most seconds that clips of these durations take up in a batch. A duration of 0 stands for no clip."""
        return seconds * self.stretch if self.window_seconds is None else np.sign(seconds) * self.window_seconds

    def most_frames(self, seconds: Seconds) -> NDArray[np.int64]:
        """The largest `Clip.length` that clips of these durations can have."""
        samples = np.ceil(seconds * self.stretch * self.rate - 1e-6).astype(np.int64)
        if self._features is None:
            return samples
        if self._own:
            return for_each_value(self._own.frame_count, samples)
        function, tenth = self._features, -(-self.rate // 10)  # all that can be done with a function is to try it
        return for_each_value(
            lambda count: count and len(function(np.zeros(count * tenth, np.float32))), -(-samples // tenth)
        )

    def _of_samples(self, samples: Samples, rng: np.random.Generator) -> Clip:
        for step, stretch in self._augment:
            most, samples = math.ceil(len(samples) * stretch), np.asarray(step(samples, self.rate, rng), np.float32)
            if samples.ndim != 1 or len(samples) > most:
                raise SettingError(
                    f"an augmentation gave samples shaped {samples.shape}, where at most ({most},) are budgeted. "
                    "Give it an attribute `stretch`: the largest factor by which it lengthens a clip."
                )
        with stage("features"):
            if self._own:
                return Clip(self._own(samples, rng).numpy(), self._own.frame_count(len(samples)))
            values = np.asarray(self._features(samples), np.float32) if self._features else samples
        return Clip(values, len(values))

    def _of_matrix(self, matrix: Matrix) -> Clip:
        if self._augment or (self._features and not self._own):
            raise Error(
                "it holds stored features, but augment= and a function as features= need audio. Leave them out."
            )
        frames = self._own._from_stored(matrix.read()) if self._own else matrix.read()
        return Clip(frames, len(frames))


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
