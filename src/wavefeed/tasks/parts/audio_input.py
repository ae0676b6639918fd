"""The steps from a clip to a model's audio input: resampling, augmentation, features and padding."""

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
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import FEATURES
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.limit import Limit
from wavefeed.tasks.parts.padding import channel_count, integers, pad, round_up
from wavefeed.tasks.parts.pending import Pending, PendingClip, PendingInputs, check_no_overflow
from wavefeed.tasks.parts.stored_frames import stored_frames
from wavefeed.timing import stage
from wavefeed.workers.transport import empty

_DEFAULT_RATE = 16_000


class ClipInput(NamedTuple):
    """One clip, as `AudioInput.read` returns it."""

    values: Any
    """The float32 samples or frames, per channel with `channel="all"`. With `features_on=`, a placeholder."""
    length: int
    """The number of real samples or frames. Whisper's `values` have a few more: the clip's edge, and silence."""
    time_scale: float | None = 1.0
    """The factor by which a speed change scaled the times. None if an augmentation moved them in another way."""


_shared_reads = ContextVar[dict[object, tuple[ClipInput, Any]] | None]("shared reads", default=None)


@contextmanager
def sharing_reads() -> Iterator[None]:
    """Make each audio input read a clip only once per state of the random generator, within the block."""
    token = _shared_reads.set({})
    try:
        yield
    finally:
        _shared_reads.reset(token)


class AudioInput:
    """The audio side of a task. It reads clips, augments them, computes their features, and pads them into a batch.

    Keep it in an attribute of your task, where the loader finds it. The plan then chooses each row's speed, stored
    features are read where the corpus has them, and `features_on=` works. A task may have several audio inputs.

    Stored features are prepared features, or a matrix in a Kaldi ark. They are not computed again, but an `Fbank` still
    applies its low frame rate (LFR) stacking and its mean and variance normalisation (CMVN) to them. Sample
    augmentations cannot be applied to them.

    Args:
        features: The feature extractor: one of `wavefeed.features`, or a function from a clip's samples to its frames.
            If the function has a method `frame_count(samples)`, that method and its attribute `rate` are used. If a
            subclass of a built-in extractor overrides `__call__`, the override is used. Without `features`, the input
            is the samples, or the stored features if the corpus has any.
        rate: The sample rate in Hz that audio is resampled to. The default is the rate of `features`, or else 16,000.
        augment: The augmentations to apply, in order. Each is one of `wavefeed.augment`, or a function from `(samples,
            rate, rng)` to samples. A function that can lengthen a clip must have the largest factor in its attribute
            `stretch`. `SpecAugment` is applied after the features.
        samples_only: Always give samples, and ignore the corpus's prepared features. Use it for a model that takes no
            frames.
        channel: The channel to read, counted from 0, or `"all"`. With `"all"`, samples and frames get a leading axis of
            channels, and all clips in a batch must have the same number. The default is the row's `channel`, or else
            the average of all channels.
        channels: The number of channels that each clip must have, with `channel="all"`. A mono clip is repeated to this
            number.

    Examples:
        >>> import numpy as np
        >>> audio = wf.AudioInput(features=wf.features.Fbank())
        >>> rng = np.random.default_rng(0)
        >>> clips = [audio.read(row, rng) for row in wf.open("demo/test.jsonl")]
        >>> frames, lengths = audio.collate(clips)
        >>> frames.shape, lengths.tolist()
        ((3, 331, 80), [331, 245, 223])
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
        self._channels = None if channels is None else whole_number("channels", channels, minimum=1)
        if channels is not None and channel != ALL_CHANNELS:
            raise SettingError('channels= sets the number of channels, and needs channel="all". Pass both or neither.')
        self._extractor = None if features is None else extractor_for(features)
        feature_rate = self._extractor.rate if self._extractor else None
        self._rate = whole_number("rate", feature_rate or _DEFAULT_RATE if rate is None else rate, minimum=1)
        if feature_rate not in (None, self._rate):
            raise SettingError(
                f"rate={rate}, but the features are made for {feature_rate} Hz. Give both the same rate."
            )
        self._augment = Chain(augment)
        self._samples_only = bool(samples_only)
        if samples_only and features is not None:
            raise SettingError("samples_only=True and features= contradict each other. Give one.")
        if samples_only and self._augment.on_frames:
            raise SettingError("SpecAugment masks features, but this task gives samples. Remove it from augment=.")
        self._left_to: int | None = None
        """The index of the loader's extractor that computes the features, if they are deferred to the loader."""

    @property
    def rate(self) -> int:
        """The sample rate, in Hz."""
        return self._rate

    def read(self, row: Row, rng: np.random.Generator, clip: Clip | None = None) -> ClipInput:
        """Read one clip, augment it and compute its features. Call it from `Task.example`.

        Args:
            row: The row that the clip belongs to.
            rng: The generator that `Task.example` received.
            clip: Another clip to read instead of the row's audio, such as `row.clip("clean")`.

        Returns:
            A named tuple. `values` holds the float32 samples or frames, and `length` is their number without padding.
                With `features_on=`, `values` is only a placeholder to pass to `collate`.
        """
        with blame(row):
            if clip is None:
                metadata = None if self._samples_only else row.table.prepared.get(FEATURES)
                if metadata and row[FEATURES]:
                    length = row[prepared.length_column(FEATURES)]
                    return self._input_from_stored(
                        stored_frames(row, FEATURES, by_channel=metadata.get("channel") == ALL_CHANNELS),
                        metadata,
                        rng,
                        length,
                    )
                clip = row.clip()
            frames = clip.stored_features()
            if frames is None:
                return self._input_from_clip(clip, row.variant, rng)
            if self._samples_only:
                raise Error("it holds stored features, but this model takes audio. Give the row an audio file.")
            return self._input_from_stored(frames, {}, rng)

    def read_aligned(self, row: Row, rng: np.random.Generator, clips: Sequence[Clip]) -> list[ClipInput]:
        """Read several clips of equal length with the same random choices, so that they stay aligned.

        All clips get the same crop, speed, noise and masks. Clips whose lengths differ by up to 0.1 s are truncated to
        the shortest.

        Args:
            row: The row that the clips belong to.
            rng: The generator that `Task.example` received.
            clips: The clips to read, such as `[row.clip(), row.clip("clean")]`.

        Returns:
            One result for each clip, as `read` returns it.

        Raises:
            Error: If the clips' lengths differ by more than 0.1 s.
        """
        with blame(row):
            augmented = self._augment.chosen(row.variant).aligned_samples_of(clips, self._rate, rng, self._channel)
            state, inputs = rng.bit_generator.state, []
            for samples, time_scale in augmented:
                rng.bit_generator.state = state
                inputs.append(
                    self._input_from_samples(self._with_channels(samples), rng)._replace(time_scale=time_scale)
                )
            return inputs

    def collate(
        self, inputs: Sequence[ClipInput], *, value: float = 0, multiple: int = 1, time_last: bool = False
    ) -> tuple[Any, NDArray[np.int64]]:
        """Pad several results of `read` into one array. Call it from `Task.collate_arrays`.

        Args:
            inputs: The results of `read`.
            value: The padding value.
            multiple: Round the padded length up to a multiple of this number.
            time_last: Shape frames as (clips, width, frames), as Whisper takes them, instead of (clips, frames, width).

        Returns:
            The padded array, and an int64 array of the lengths without padding.
        """
        lengths = integers([clip.length for clip in inputs])
        if self._channel != ALL_CHANNELS or not inputs:
            return self._padded(inputs, value, multiple, time_last), lengths
        count = channel_count([clip.values for clip in inputs])
        per_channel = [ClipInput(values, clip.length) for clip in inputs for values in clip.values]
        padded = self._padded(per_channel, value, multiple, time_last)
        return padded.reshape(len(inputs), count, *padded.shape[1:]), lengths

    def _padded(self, inputs: Sequence[ClipInput], value: float, multiple: int, time_last: bool) -> Any:
        extractor = self._extractor
        if not inputs:
            shape = (0, 0, extractor.width) if extractor and extractor.width else (0, 0)
            padded = np.zeros(shape, np.float32)
        elif self._left_to is not None:
            return self._pending([clip.values for clip in inputs], value, multiple, time_last)
        elif time_last and extractor and extractor.batchable and extractor.window_frames:
            return windows_transposed([clip.values for clip in inputs], extractor.window_frames)
        else:
            arrays = [extractor.padded(clip.values) if extractor else clip.values for clip in inputs]
            padded = pad(arrays, value, multiple=multiple)
        return np.ascontiguousarray(padded.swapaxes(1, -1)) if time_last else padded

    def most_seconds(self, durations: Seconds) -> Seconds:
        """Return the maximum seconds that each clip takes up in a batch, after augmentation. Use it in `Task.costs`.

        With Whisper's features, every clip takes up 30 s.

        Args:
            durations: The clips' durations in seconds. 0 means that there is no clip.
        """
        if self._extractor and self._extractor.window_seconds:
            return np.sign(durations) * self._extractor.window_seconds
        return self._augment.longest(durations)

    def most_frames(self, durations: Seconds) -> NDArray[np.int64]:
        """Return the maximum `length` that `read` can give for each clip: frames, or samples without features.

        Args:
            durations: The clips' durations in seconds.
        """
        samples = np.ceil(self._augment.longest(durations) * self._rate - 1e-6).astype(np.int64)
        extractor = self._extractor
        if extractor is None:
            return samples
        samples = round_up(samples, extractor.sample_step(self._rate))
        return for_each_value(extractor.most_frames, samples)

    def limits(self, durations: Callable[[], Seconds], unit: str = "seconds") -> list[Limit]:
        """Return the 30 s limit of Whisper's features, or an empty list for others. Use it in `Task.length_limits`.

        Args:
            durations: A function that returns each row's duration in seconds. It is called only if there is a limit.
            unit: The name of the unit in error messages.
        """
        if self._extractor and self._extractor.window_seconds:
            return [Limit(self._augment.longest(durations()), self._extractor.window_seconds, unit)]
        return []

    def refuse_crop(self, what: str, remedy: str = "") -> None:
        """Raise an error if an augmentation crops the audio. Use it in a task whose targets cover the whole clip.

        Args:
            what: The name of the target in the error message, such as `"the transcript"`.
            remedy: More advice to append to the message's last sentence, beginning with `", or"`.
        """
        if self._augment.crops:
            raise SettingError(
                f"Crop would cut the audio, but {what} is kept whole. Remove Crop from augment={remedy}."
            )

    # For `Task`

    def _variants(self) -> list["AudioInput"]:
        """Return a copy of this input for each of its speeds, if it has several."""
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
        """Return the feature extractor, if the loader could run it on a device."""
        if self._extractor is None or self._extractor.batchable is None:
            return None
        if self._channel == ALL_CHANNELS:
            raise SettingError(
                'features_on= computes the features of one channel. Remove features_on= or channel="all".'
            )
        if not self._augment.draws_masks:
            raise SettingError(
                "features_on= applies SpecAugment itself, and no other augmentation of frames. "
                "Remove features_on= or that augmentation."
            )
        return self._extractor.batchable

    def _with_deferred_features(self, extractor: int) -> "AudioInput":
        """Return a copy that defers its features to the loader's extractor with this index."""
        deferring = copy.copy(self)
        deferring._left_to = extractor
        return deferring

    def _check_prepared_features(self, corpus: Corpus) -> None:
        """Raise an error before training if the corpus has prepared features that this input cannot use."""
        if self._samples_only:
            return
        view = corpus.view
        if self._extractor is None:
            prepared.check_column_not_outdated(view, FEATURES)
        kinds = prepared.distinct_facts(view, FEATURES)
        if len(kinds) > 1 and not (self._extractor and self._extractor.settings):
            raise SettingError(
                "the corpus's parts do not have the same prepared features. "
                "Prepare all parts with the same settings, or pass features=."
            )
        for metadata in filter(None, kinds):
            self._check_stored(metadata)

    def _prepared_lengths(self, corpus: Corpus) -> NDArray[np.int64] | None:
        """Return each row's `length` if it is known only from prepared features, and otherwise None."""
        view = corpus.view
        if self._extractor or not any(prepared.distinct_facts(view, FEATURES)):
            return None
        return prepared.lengths(view, FEATURES)

    def _augmented_arrays(self, array: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Apply SpecAugment to stored frames of any kind, shaped (frames, width) or (1, frames, width)."""
        if self._augment.on_samples:
            raise SettingError("the arrays are stored, but these augmentations need audio. Remove them from augment=.")
        if self._augment.on_frames:
            array = array.reshape(array.shape[-2:]).copy()
            self._augment.change_frames(array, None, rng)
        return array

    # The steps of `read` and `collate`

    def _input_from_clip(self, clip: Clip, variant: int | None, rng: np.random.Generator) -> ClipInput:
        shared = _shared_reads.get()
        key = None if shared is None else (id(self), clip, variant, repr(rng.bit_generator.state))
        if shared and key in shared:
            result, rng.bit_generator.state = shared[key]
            return result
        samples, time_scale = self._augment.chosen(variant).samples_of(clip, self._rate, rng, self._channel)
        result = self._input_from_samples(self._with_channels(samples), rng)._replace(time_scale=time_scale)
        if shared is not None:
            shared[key] = result, rng.bit_generator.state
        return result

    def _with_channels(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a clip's samples or frames with the requested number of channels."""
        if self._channels in (None, len(values)):
            return values
        if len(values) > 1:
            raise Error(
                f"it has {len(values)} channels, but channels={self._channels}. Raise channels=, or drop such rows."
            )
        return np.repeat(values, self._channels, axis=0)

    def _input_from_samples(self, samples: Samples, rng: np.random.Generator) -> ClipInput:
        extractor = self._extractor
        if extractor is None:
            self._augment.change_frames(samples.ravel(), None, rng)  # raises an error for any augmentation of frames
            return ClipInput(samples, samples.shape[-1])
        if samples.ndim == 2:
            with stage("features"):
                per_channel = [extractor.frames(channel, rng) for channel in samples]
            return self._masked_channels([frames for frames, _ in per_channel], per_channel[0][1], extractor.bins, rng)
        if self._left_to is not None and extractor.batchable and extractor.bins:
            check_no_overflow(samples)
            length = extractor.batchable.frame_count(len(samples))
            samples = extended(extractor.batchable, samples, rng)
            return ClipInput(PendingClip(samples, length, self._augment.masks(length, extractor.bins, rng)), length)
        with stage("features"):
            frames, length = extractor.frames(samples, rng)
        self._augment.change_frames(frames[:length], extractor.bins, rng)
        return ClipInput(frames, length)

    def _masked_channels(
        self, channels: list[NDArray[Any]], length: int, bins: int | None, rng: np.random.Generator
    ) -> ClipInput:
        """Return several channels' frames as one input. Each channel is augmented with the same random choices."""
        state = rng.bit_generator.state
        for frames in channels:
            rng.bit_generator.state = state
            self._augment.change_frames(frames[:length], bins, rng)
        return ClipInput(np.stack(channels), length)

    def _input_from_stored(
        self, stored: NDArray[Any], metadata: PreparedFacts, rng: np.random.Generator, length: int | None = None
    ) -> ClipInput:
        self._check_stored(metadata)
        stored = stored.astype(np.float32, copy=False)
        channels = list(self._with_channels(stored)) if self._channel == ALL_CHANNELS else [stored]
        extractor = self._extractor
        if extractor is None:
            channels = [frames[:length] for frames in channels]
            bins = metadata.get("bins")
        else:
            channels = [extractor.from_stored(frames, metadata.get("settings")) for frames in channels]
            bins = extractor.bins
        if not (length and extractor and extractor.window_seconds):
            length = len(channels[0])
        if self._channel == ALL_CHANNELS:
            return self._masked_channels(channels, length, bins, rng)
        self._augment.change_frames(channels[0][:length], bins, rng)
        return ClipInput(channels[0], length)

    def _check_stored(self, metadata: PreparedFacts) -> None:
        """Raise an error if these stored features cannot be used. `metadata` is empty for a matrix in an ark."""
        if self._left_to is not None:
            raise SettingError("features_on= computes features from audio, but these are stored. Remove features_on=.")
        fix = "Remove features= and the sample augmentations"
        if metadata:
            fix += ", or read the audio with corpus.with_columns(features=None)"
        channel = metadata.get("channel")
        if channel != self._channel and (self._channel is not None or channel == ALL_CHANNELS):
            raise SettingError(
                f"the features were stored with channel={channel!r}, but the task has channel={self._channel!r}. "
                "Make them agree, or read the audio with corpus.with_columns(features=None)."
            )
        extractor = self._extractor
        if self._augment.on_samples or (extractor and extractor.settings is None):
            raise Error(
                f"it holds stored features, but sample augmentations and a function as features= need audio. {fix}."
            )
        if extractor and metadata.get("kind") in ("encoder", "function"):
            raise SettingError(f"features= is given, but the corpus has prepared features of another kind. {fix}.")
        if extractor and "settings" in metadata:
            extractor.check_prepared(metadata["settings"])

    def _pending(self, clips: list[PendingClip], value: float, multiple: int, time_last: bool) -> Pending:
        extractor = self._extractor
        assert extractor
        assert extractor.width
        assert extractor.bins
        assert self._left_to is not None
        length = extractor.window_frames or round_up(max(map(len, clips)), multiple)
        fill = None if extractor.window_frames else value
        contents = PendingInputs.from_clips(clips, length, extractor.bins)
        return Pending(self._left_to, length, extractor.width, fill, time_last, contents)


def standardised(samples: Samples, epsilon: float) -> Samples:
    """Return the samples scaled to zero mean and unit variance."""
    return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + np.float32(epsilon)), np.float32)


def for_each_value(function: Callable[[int], int], values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `function(value)` for each of `values`, with one call per distinct value."""
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()], np.int64)[inverse]


def windows_transposed(clips: list[NDArray[np.float32]], frames: int) -> NDArray[np.float32]:
    """Pad and transpose Whisper's features in one pass. The silence after a clip has a constant value."""
    windows = empty((len(clips), clips[0].shape[1], frames), np.float32)
    for window, clip in zip(windows, clips, strict=True):
        window[:, : len(clip)] = clip[:frames].T
        window[:, len(clip) :] = clip[-1, 0]
    return windows
