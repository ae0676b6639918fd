"""The audio input for a processor. It gives the processor's keys and values, using our kernels where they match."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation
from wavefeed.errors import Error
from wavefeed.tables.column import Seconds
from wavefeed.tasks.parts.audio_input import AudioInput, ClipInput
from wavefeed.tasks.parts.limit import Limit
from wavefeed.tasks.parts.padding import mask, round_up
from wavefeed.tasks.parts.pending import Pending
from wavefeed.tasks.parts.processors.reach import Reach
from wavefeed.tasks.parts.processors.stand_ins import StandIn, likely_stand_in
from wavefeed.tasks.parts.processors.trials import ProcessorOutput, RunProcessor, trial_clip
from wavefeed.timing import stage

_WINDOW_SECONDS = 30
_TOLERANCE = 2e-3
_TRIAL_SECONDS = (1.0, 1.3113, 0.7207)  # with odd and even counts of frames


class ProcessorInput(AudioInput):
    """An audio input whose batches equal those of a processor.

    In the result of `read`, `values` is a list with one input per window, and `length` counts samples. The audio is
    always read, because prepared features are not known to match the processor.
    """

    def __init__(self, extractor: Any, run_processor: RunProcessor, augment: Sequence[Augmentation]) -> None:
        self._ask = run_processor
        self.reach = Reach(run_processor, extractor.sampling_rate)
        self._stand_in = likely_stand_in(extractor)
        self._frames_key = ""
        self._masks: dict[str, np.dtype[Any]] = {}
        if self._stand_in:
            super().__init__(features=self._stand_in.features)
            if not self._equals_the_processor(self._stand_in):
                self._stand_in = None
        features = self._stand_in.features if self._stand_in else None
        super().__init__(features=features, rate=extractor.sampling_rate, augment=augment, samples_only=not features)
        self._samples_only = True

    def batch_of(self, clips: Sequence[ClipInput]) -> dict[str, Any]:
        """Return the audio keys of a batch. Without clips there are no keys."""
        inputs = [window for clip in clips for window in clip.values]
        stand_in = self._stand_in
        if not inputs:
            return {}
        if stand_in is None:
            with stage("features"):
                return self._ask([window.values for window in inputs])
        longest = max(window.length for window in inputs)
        length = round_up(longest + stand_in.spare_frames, stand_in.joined)
        time_last = stand_in.in_windows or stand_in.drops_window
        frames, lengths = self.collate(inputs, value=stand_in.padding, multiple=length, time_last=time_last)
        width = frames.shape[2] if time_last else length // stand_in.joined
        masks = {key: mask(lengths // stand_in.joined, width, dtype) for key, dtype in self._masks.items()}
        batch = {self._frames_key: frames, **masks}
        return batch if isinstance(frames, Pending) else self.with_frames_joined(batch)

    def with_frames_joined(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Stack adjacent frames. This is the last step of `batch_of`, or of `Task.after_features` if deferred."""
        if self._stand_in and self._stand_in.joined > 1 and self._frames_key in batch:
            frames = batch[self._frames_key]
            batch[self._frames_key] = frames.reshape(len(frames), -1, frames.shape[2] * self._stand_in.joined)
        return batch

    def most_seconds(self, durations: Seconds) -> Seconds:
        longest = self._augment.longest(durations)
        return round_up(longest, _WINDOW_SECONDS) if self._stand_in and self._stand_in.in_windows else longest

    def max_samples(self, durations: Seconds) -> NDArray[np.int64]:
        """Return the maximum `length` that `read` can give for clips of these durations."""
        return np.ceil(self._augment.longest(durations) * self.rate - 1e-6).astype(np.int64)

    def limits(self, durations: Callable[[], Seconds], unit: str = "seconds") -> list[Limit]:
        """Return the length at which the processor would truncate a clip, if any clip is longer."""
        longest = self._augment.longest(durations())
        max_seconds = self.reach.limit_below(float(longest.max(initial=0)))
        return [] if max_seconds is None else [Limit(longest, max_seconds, unit)]

    def _input_from_samples(self, samples: Samples, rng: np.random.Generator) -> ClipInput:
        seconds = len(samples) / self.rate
        if max_seconds := self.reach.limit_below(seconds):
            raise Error(
                f"a clip lasts {seconds:.3f} s, and the processor would cut it at {max_seconds} s. "
                "Drop such rows with corpus = task.within_limits(corpus), which needs exact durations."
            )
        step = _WINDOW_SECONDS * self.rate if self._stand_in and self._stand_in.in_windows else len(samples)
        windows = [samples[start : start + step] for start in range(0, len(samples), max(1, step))]
        window_input = super()._input_from_samples
        return ClipInput([window_input(window, rng) for window in windows], len(samples))

    def _equals_the_processor(self, stand_in: StandIn) -> bool:
        """Record the processor's keys, and return whether our extractor matches it on one batch."""
        seconds = list(_TRIAL_SECONDS)
        if stand_in.in_windows and self.reach.takes(_WINDOW_SECONDS + 1):
            seconds.append(_WINDOW_SECONDS + 0.5)
        clips = [trial_clip(int(duration * self.rate), seed) for seed, duration in enumerate(seconds)]
        theirs = self._ask(clips)
        self._frames_key = next((key for key, value in theirs.items() if value.ndim == 3), "")
        self._masks = {key: value.dtype for key, value in theirs.items() if key != self._frames_key}
        rng = np.random.default_rng(0)
        ours = self.batch_of([self._input_from_samples(clip, rng) for clip in clips])
        if stand_in.drops_window:
            theirs = _without_window(theirs, self._frames_key, ours[self._frames_key].shape[2])
        return _are_close(ours, theirs)


def _without_window(values: ProcessorOutput, frames_key: str, length: int) -> ProcessorOutput:
    """Truncate the frames and their mask to `length`, with zeros as padding. Change nothing without a single mask."""
    masks = [value for key, value in values.items() if key != frames_key]
    if len(masks) != 1 or masks[0].shape != values[frames_key][:, 0].shape or masks[0][:, length:].any():
        return values
    masked = values | {frames_key: values[frames_key] * masks[0][:, None]}
    return {key: value[..., :length] for key, value in masked.items()}


def _are_close(ours: ProcessorOutput, theirs: ProcessorOutput) -> bool:
    if {key: value.shape for key, value in ours.items()} != {key: value.shape for key, value in theirs.items()}:
        return False
    return all(np.allclose(ours[key], theirs[key], rtol=0, atol=_TOLERANCE) for key in ours)
