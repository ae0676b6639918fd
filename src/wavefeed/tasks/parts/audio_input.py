"""From a clip to a model's audio input: resampled, augmented, made into frames, and padded."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import ALL_CHANNELS, Channel, checked_channel
from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation, Chain
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.features.base import Features
from wavefeed.features.extractor import MakeFrames, extended, extractor_for
from wavefeed.tables import prepared
from wavefeed.tables.column import Seconds
from wavefeed.tables.field import Facts
from wavefeed.tables.prepared import FEATURES
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.limit import Limit
from wavefeed.tasks.parts.padding import channel_count, integers, pad, round_up
from wavefeed.tasks.parts.pending import Contents, Pending, PendingClip, refuse_overflow
from wavefeed.tasks.parts.stored_frames import stored_frames
from wavefeed.timing import stage
from wavefeed.workers.transport import empty

_USUAL_RATE = 16_000


class ClipInput(NamedTuple):
    """One clip, as `AudioInput.read` gives it."""

    values: Any
    """Its float32 samples or frames, by channel with `channel="all"`. With `features_on=`, a stand-in for them."""
    length: int
    """How many of those are the clip's own. Whisper's features have a few more: its edge, and the silence after it."""
    time_scale: float | None = 1.0
    """What a change of speed has multiplied its times by. None if an augmentation has moved them in any other way."""


_shared_reads = ContextVar[dict[object, tuple[ClipInput, Any]] | None]("shared reads", default=None)


@contextmanager
def sharing_reads() -> Iterator[None]:
    """Within the block, an input reads a clip only once for each state of the generator."""
    token = _shared_reads.set({})
    try:
        yield
    finally:
        _shared_reads.reset(token)


class AudioInput:
    """The audio side of a task: it reads a clip, augments it and makes its features, and pads a batch of those.

    Keep it in an attribute of your task, where the loader finds it. The plan then chooses each row's speed, a corpus's
    prepared features are used where it has them, and `features_on=` moves the features to a device.

    Args:
        features: One of `wavefeed.features`, or a function from a clip's samples to its frames. Without it, the input
            is the samples, or whatever features the corpus has stored.
        rate: The rate that audio is resampled to. By default that of `features`, or else 16,000 Hz.
        augment: Any of `wavefeed.augment`, and functions from (samples, rate, rng) to samples, applied in turn.
        samples_only: The model takes no frames, so a corpus's stored features are left aside.
        channel: The channel to take from every clip, from 0; or "all", which puts an axis of channels before the
            samples or frames. By default the row's own, or else the average.
        channels: With `channel="all"`, how many each clip must have. A mono clip is repeated to that.
    """

    def __init__(
        self,
        *,
        features: MakeFrames | None = None,
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
        samples_only: bool = False,
        channel: Channel = None,
        channels: int | None = None,
    ) -> None:
        self._channel = checked_channel(channel)
        self._channels = None if channels is None else whole_number("channels", channels, least=1)
        if channels is not None and channel != ALL_CHANNELS:
            raise SettingError("channels= says how many there must be, and goes with channel='all'.")
        self._extractor = None if features is None else extractor_for(features)
        own_rate = self._extractor.rate if self._extractor else None
        self._rate = whole_number("rate", own_rate or _USUAL_RATE if rate is None else rate, least=1)
        if own_rate not in (None, self._rate):
            raise SettingError(f"rate={rate}, but the features are made for {own_rate} Hz. Give both the same rate.")
        self._augment = Chain(augment)
        self._samples_only = bool(samples_only)
        if samples_only and features is not None:
            raise SettingError("samples_only=True and features= contradict each other. Give one.")
        if samples_only and self._augment.on_frames:
            raise SettingError("SpecAugment masks features, but this task gives samples. Leave it out.")
        self._left_to: int | None = None
        """The number of the loader's extractor that computes the features, if this leaves them to the loader."""

    @property
    def rate(self) -> int:
        """The rate of the samples, in Hz."""
        return self._rate

    def read(self, row: Row, rng: np.random.Generator, clip: Clip | None = None) -> ClipInput:
        """For `Task.example`: the `values` and `length` of the row's own audio, or of another `clip` of it."""
        with blame(row):
            if clip is None:
                facts = None if self._samples_only else row.table.prepared.get(FEATURES)
                if facts and row[FEATURES]:
                    length = row[prepared.length_column(FEATURES)]
                    return self._of_stored(
                        stored_frames(row, FEATURES, by_channel=facts.get("channel") == ALL_CHANNELS),
                        facts,
                        rng,
                        length,
                    )
                clip = row.clip()
            frames = clip.stored_features()
            if frames is None:
                return self._of_clip(clip, row.variant, rng)
            if self._samples_only:
                raise Error("it holds stored features, but this model takes audio.")
            return self._of_stored(frames, {}, rng)

    def read_aligned(self, row: Row, rng: np.random.Generator, clips: Sequence[Clip]) -> list[ClipInput]:
        """Return the same for several clips of one length, with the same random choices, so that they stay aligned.

        All get the same crop, speed, noise and masks. Clips that differ by up to 0.1 s are cut to the shortest.
        """
        with blame(row):
            each = self._augment.chosen(row.variant).aligned_samples_of(clips, self._rate, rng, self._channel)
            state, inputs = rng.bit_generator.state, []
            for samples, time_scale in each:
                rng.bit_generator.state = state
                inputs.append(self._of_samples(self._with_channels(samples), rng)._replace(time_scale=time_scale))
            return inputs

    def collate(
        self, inputs: Sequence[ClipInput], *, value: float = 0, multiple: int = 1, time_last: bool = False
    ) -> tuple[Any, NDArray[np.int64]]:
        """For `Task.collate_arrays`: what `read` gave for some clips as one padded array, and their true lengths.

        Args:
            value, multiple: As for `wavefeed.pad`.
            time_last: Give frames as (clips, width, frames), as Whisper takes them, and not as (clips, frames, width).
        """
        lengths = integers([own.length for own in inputs])
        if self._channel != ALL_CHANNELS or not inputs:
            return self._padded(inputs, value, multiple, time_last), lengths
        count = channel_count([own.values for own in inputs])
        of_channels = [ClipInput(values, own.length) for own in inputs for values in own.values]
        padded = self._padded(of_channels, value, multiple, time_last)
        return padded.reshape(len(inputs), count, *padded.shape[1:]), lengths

    def _padded(self, inputs: Sequence[ClipInput], value: float, multiple: int, time_last: bool) -> Any:
        extractor = self._extractor
        if not inputs:
            shape = (0, 0, extractor.width) if extractor and extractor.width else (0, 0)
            padded = np.zeros(shape, np.float32)
        elif self._left_to is not None:
            return self._pending([own.values for own in inputs], value, multiple, time_last)
        elif time_last and extractor and extractor.batchable and extractor.window_frames:
            return windows_transposed([own.values for own in inputs], extractor.window_frames)
        else:
            arrays = [extractor.padded(own.values) if extractor else own.values for own in inputs]
            padded = pad(arrays, value, multiple=multiple)
        return np.ascontiguousarray(padded.swapaxes(1, -1)) if time_last else padded

    def most_seconds(self, durations: Seconds) -> Seconds:
        """For `Task.costs`: the most seconds that clips of these durations take up in a batch. 0 stands for no clip."""
        if self._extractor and self._extractor.window_seconds:
            return np.sign(durations) * self._extractor.window_seconds
        return self._augment.longest(durations)

    def most_frames(self, durations: Seconds) -> NDArray[np.int64]:
        """The largest `length` that `read` can give for clips of these durations."""
        samples = np.ceil(self._augment.longest(durations) * self._rate - 1e-6).astype(np.int64)
        extractor = self._extractor
        if extractor is None:
            return samples
        samples = round_up(samples, extractor.sample_step(self._rate))
        return for_each_value(extractor.most_frames, samples)

    def limits(self, durations: Callable[[], Seconds], unit: str = "seconds") -> list[Limit]:
        """For `Task.length_limits`: the window of Whisper's features, if any. Only then is `durations` called."""
        if self._extractor and self._extractor.window_seconds:
            return [Limit(self._augment.longest(durations()), self._extractor.window_seconds, unit)]
        return []

    def refuse_crop(self, what: str, remedy: str = "") -> None:
        """Raise if an augmentation cuts the audio, for a task that keeps `what`, such as "the transcript", whole."""
        if self._augment.crops:
            raise SettingError(f"Crop would cut the audio, but {what} is kept whole. Leave it out{remedy}.")

    # For `Task`

    def _variants(self) -> list["AudioInput"]:
        """This input at each of its speeds, if it has several."""
        variants = []
        for chain in self._augment.variants:
            variant = copy.copy(self)
            variant._augment = chain
            variants.append(variant)
        return variants

    def _crop_seconds(self) -> list[float]:
        return [step.crop_seconds for step in self._augment.on_samples if step.crop_seconds is not None]

    def _for_evaluation(self) -> "AudioInput":
        kept = self._augment.for_evaluation()
        if kept is self._augment:
            return self
        other = copy.copy(self)
        other._augment = kept
        return other

    def _batchable(self) -> Features | None:
        """Its features, if the loader could compute them."""
        if self._extractor is None or self._extractor.batchable is None:
            return None
        if self._channel == ALL_CHANNELS:
            raise SettingError("features_on= computes the features of one channel. Leave it out, or channel='all'.")
        if not self._augment.draws_masks:
            raise SettingError("features_on= applies SpecAugment itself, and no other augmentation of frames.")
        return self._extractor.batchable

    def _leaving_features(self, extractor: int) -> "AudioInput":
        """This input with its features left to the loader's extractor of that number."""
        deferring = copy.copy(self)
        deferring._left_to = extractor
        return deferring

    def _refuse_unfit(self, corpus: Corpus) -> None:
        """Refuse, before training, prepared features that cannot serve."""
        if self._samples_only:
            return
        view = corpus.view
        if self._extractor is None:
            prepared.refuse_outdated_column(view, FEATURES)
        kinds = prepared.kinds_of(view, FEATURES)
        if len(kinds) > 1 and not (self._extractor and self._extractor.settings):
            raise SettingError(
                "the corpus's parts do not have the same prepared features. Prepare all alike, or pass features=."
            )
        for facts in filter(None, kinds):
            self._check_stored(facts)

    def _prepared_lengths(self, corpus: Corpus) -> NDArray[np.int64] | None:
        """Each row's `length`, where only its prepared features can tell."""
        view = corpus.view
        if self._extractor or not any(prepared.kinds_of(view, FEATURES)):
            return None
        return prepared.lengths(view, FEATURES)

    def _augmented_arrays(self, array: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Stored frames of any kind, shaped (frames, width) or (1, frames, width), with SpecAugment applied."""
        if self._augment.on_samples:
            raise SettingError("the arrays are stored, but these augmentations need audio. Leave them out.")
        if self._augment.on_frames:
            array = array.reshape(array.shape[-2:]).copy()
            self._augment.change_frames(array, None, rng)
        return array

    # The steps of `read` and `collate`

    def _of_clip(self, clip: Clip, variant: int | None, rng: np.random.Generator) -> ClipInput:
        shared = _shared_reads.get()
        key = None if shared is None else (id(self), clip, variant, repr(rng.bit_generator.state))
        if shared and key in shared:
            found, rng.bit_generator.state = shared[key]
            return found
        samples, time_scale = self._augment.chosen(variant).samples_of(clip, self._rate, rng, self._channel)
        found = self._of_samples(self._with_channels(samples), rng)._replace(time_scale=time_scale)
        if shared is not None:
            shared[key] = found, rng.bit_generator.state
        return found

    def _with_channels(self, values: NDArray[Any]) -> NDArray[Any]:
        """A clip's samples or frames, with as many channels as were asked for."""
        if self._channels in (None, len(values)):
            return values
        if len(values) > 1:
            raise Error(f"it has {len(values)} channels, but channels={self._channels}. Leave such rows out.")
        return np.repeat(values, self._channels, axis=0)

    def _of_samples(self, samples: Samples, rng: np.random.Generator) -> ClipInput:
        extractor = self._extractor
        if extractor is None:
            self._augment.change_frames(samples.ravel(), None, rng)  # which refuses any augmentation of frames
            return ClipInput(samples, samples.shape[-1])
        if samples.ndim == 2:
            with stage("features"):
                each = [extractor.frames(channel, rng) for channel in samples]
            return self._masked_alike([frames for frames, _ in each], each[0][1], extractor.bins, rng)
        if self._left_to is not None and extractor.batchable and extractor.bins:
            refuse_overflow(samples)
            length = extractor.batchable.frame_count(len(samples))
            samples = extended(extractor.batchable, samples, rng)
            return ClipInput(PendingClip(samples, length, self._augment.masks(length, extractor.bins, rng)), length)
        with stage("features"):
            frames, length = extractor.frames(samples, rng)
        self._augment.change_frames(frames[:length], extractor.bins, rng)
        return ClipInput(frames, length)

    def _masked_alike(
        self, channels: list[NDArray[Any]], length: int, bins: int | None, rng: np.random.Generator
    ) -> ClipInput:
        """The frames of several channels as one input. Each is augmented with the same draws."""
        state = rng.bit_generator.state
        for frames in channels:
            rng.bit_generator.state = state
            self._augment.change_frames(frames[:length], bins, rng)
        return ClipInput(np.stack(channels), length)

    def _of_stored(
        self, stored: NDArray[Any], facts: Facts, rng: np.random.Generator, length: int | None = None
    ) -> ClipInput:
        self._check_stored(facts)
        stored = stored.astype(np.float32, copy=False)
        channels = list(self._with_channels(stored)) if self._channel == ALL_CHANNELS else [stored]
        extractor = self._extractor
        if extractor is None:
            channels = [frames[:length] for frames in channels]
            bins = facts.get("bins")
        else:
            channels = [extractor.from_stored(frames, facts.get("settings")) for frames in channels]
            bins = extractor.bins
        if not (length and extractor and extractor.window_seconds):
            length = len(channels[0])
        if self._channel == ALL_CHANNELS:
            return self._masked_alike(channels, length, bins, rng)
        self._augment.change_frames(channels[0][:length], bins, rng)
        return ClipInput(channels[0], length)

    def _check_stored(self, facts: Facts) -> None:
        """`facts` are those of prepared features, and are empty for a matrix in an ark."""
        if self._left_to is not None:
            raise SettingError("features_on= computes features from audio, but these are stored. Leave it out.")
        remedy = "Leave them out"
        if facts:
            remedy += ", or read the audio with corpus.with_columns(features=None)"
        channel = facts.get("channel")
        if channel != self._channel and (self._channel is not None or channel == ALL_CHANNELS):
            raise SettingError(
                f"the features were stored with channel={channel!r}, but the task has channel={self._channel!r}. "
                "Make them agree, or read the audio with corpus.with_columns(features=None)."
            )
        extractor = self._extractor
        if self._augment.on_samples or (extractor and extractor.settings is None):
            raise Error(
                f"it holds stored features, but augmenting samples and a function as features= need audio. {remedy}."
            )
        if extractor and facts.get("kind") in ("encoder", "function"):
            raise SettingError(f"features= is given, but the corpus has prepared ones of another kind. {remedy}.")
        if extractor and "settings" in facts:
            extractor.check_prepared(facts["settings"])

    def _pending(self, clips: list[PendingClip], value: float, multiple: int, time_last: bool) -> Pending:
        extractor = self._extractor
        assert extractor
        assert extractor.width
        assert extractor.bins
        assert self._left_to is not None
        length = extractor.window_frames or round_up(max(map(len, clips)), multiple)
        fill = None if extractor.window_frames else value
        contents = Contents.of(clips, length, extractor.bins)
        return Pending(self._left_to, length, extractor.width, fill, time_last, contents)


def standardised(samples: Samples, epsilon: float) -> Samples:
    """The samples with zero mean and unit variance."""
    return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + np.float32(epsilon)), np.float32)


def for_each_value(function: Callable[[int], int], values: NDArray[np.int64]) -> NDArray[np.int64]:
    """`function` of each of `values`, called once for each distinct one."""
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()], np.int64)[places]


def windows_transposed(clips: list[NDArray[np.float32]], frames: int) -> NDArray[np.float32]:
    """Whisper's features, padded and transposed in one pass. The silence after a clip has one value throughout."""
    windows = empty((len(clips), clips[0].shape[1], frames), np.float32)
    for window, clip in zip(windows, clips, strict=True):
        window[:, : len(clip)] = clip[:frames].T
        window[:, len(clip) :] = clip[-1, 0]
    return windows
