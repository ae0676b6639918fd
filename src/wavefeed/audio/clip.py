"""A clip: a reference to a time span of audio. Creating one reads nothing."""

import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import (
    TOLERANCE_SECONDS,
    Channel,
    Excerpt,
    Inspection,
    Span,
    fetch_span,
    inspect_span,
    load_span,
    probe_seconds,
)
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, real_number, whole_number
from wavefeed.storage.addresses import shown
from wavefeed.storage.ark import matrix_at
from wavefeed.storage.pipes import as_pipe


class Clip:
    """A time span of an audio file: its location, start, duration and channel.

    Get a clip from `row.clip()` or `row.clips`, or create one yourself. Only `audio` decodes, so a clip is cheap to
    create, compare and pickle.

    Args:
        location: A path, a URL, or any other location that a manifest can hold.
        start: Start within the file, in seconds. None means the whole file.
        duration: Duration in seconds. None means up to the end of the file. Without `start`, the whole file must have
            this duration.
        channel: Index of the channel, from 0. None averages the channels.

    Examples:
        >>> clip = wf.Clip("demo/talks/a.flac", start=10.0, duration=5.0)
        >>> part = clip.part(1.0, 2.0)
        >>> part.start, part.duration
        (11.0, 2.0)
        >>> part.audio(16_000).shape
        (32000,)
    """

    __slots__ = ("_channel", "_location", "_probed", "_span")

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        start: float | None = None,
        duration: float | None = None,
        channel: int | None = None,
    ) -> None:
        self._location = as_pipe(os.fspath(location))
        self._span = Span(
            None if start is None else real_number("start", start, minimum=0),
            None if duration is None else real_number("duration", duration, minimum=0),
        )
        self._channel = None if channel is None else whole_number("channel", channel, minimum=0)
        self._probed: float | None = None

    @property
    def location(self) -> str:
        """The location of the file. In a clip from a corpus, it is absolute and carries the storage options."""
        return self._location

    @property
    def start(self) -> float | None:
        """The start within the file in seconds, or None if the clip is the whole file."""
        return self._span.start

    @property
    def channel(self) -> int | None:
        """The index of the channel, or None if the channels are averaged."""
        return self._channel

    @property
    def duration(self) -> float:
        """The duration in seconds. If none was given, it is read from the file's header."""
        if self._span.seconds is not None:
            return self._span.seconds
        if self._probed is None:
            self._probed = self.probed_duration()
        return self._probed

    def part(self, start: float, seconds: float | None = None) -> "Clip":
        """Return a time span of this clip as a new clip. Nothing is read.

        Args:
            start: Start of the part, in seconds from the start of this clip.
            seconds: Duration of the part. None means up to the end of this clip. A part that ends up to 0.1 s past this
                clip is clamped.

        Raises:
            Error: The part starts at or after the end of this clip, or ends more than 0.1 s after it.
        """
        start = real_number("start", start, minimum=0)
        if seconds is not None:
            seconds = real_number("seconds", seconds, above=0)
        span = self._span
        if span.seconds is not None:  # otherwise the clip ends with its file, and decoding checks the part
            remaining = span.seconds - start
            if remaining <= 0 or (seconds or 0) > remaining + TOLERANCE_SECONDS:
                raise Error(
                    f"a part that ends at {start + (seconds or 0):g} s is not within this clip of "
                    f"{shown(self._location)}, which lasts {span.seconds:g} s. Correct its times.",
                    kind="segment_out_of_range",
                )
            if seconds is not None:
                seconds = min(seconds, remaining)
            elif span.start is not None:
                seconds = remaining
        file_seconds = span.seconds if span.start is None else span.file_seconds
        part_span = span._replace(
            start=(span.start or 0) + start,
            seconds=seconds,
            file_seconds=file_seconds,
            in_step=span.in_step and span.start is not None,
        )
        return self.over(part_span, self._channel)

    def audio(self, rate: int | None = None, *, channel: Channel = None) -> Samples:
        """Decode the clip, and return its samples.

        Args:
            rate: Sample rate to resample to, in Hz. None keeps the file's rate.
            channel: Index of the channel to read, or "all". None uses the clip's channel, or else averages them.

        Returns:
            Float32 samples with full scale at 1.0. They are 1-D, or shaped (channels, samples) with `channel="all"`.

        Raises:
            Error: The file is missing or damaged, or does not have this time span or channel.
        """
        samples, _ = self.decoded(rate, channel)
        return samples

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Clip) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.identity())

    def __repr__(self) -> str:
        given = {"start": self._span.start, "duration": self._span.seconds, "channel": self._channel}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"Clip({shown(self._location)!r}{options})"

    # The remaining methods are internal to wavefeed, and are not in the manual.

    @classmethod
    def of_span(cls, location: str, span: Span, channel: int | None = None, probed: float | None = None) -> "Clip":
        """Return a clip from values that are already checked. `probed` is the duration that probing found."""
        clip = cls.__new__(cls)
        clip._location, clip._span, clip._channel, clip._probed = location, span, channel, probed
        return clip

    @property
    def stated_duration(self) -> float | None:
        """The duration that was given for the clip, if any."""
        return self._span.seconds

    def identity(self) -> tuple[object, ...]:
        """Return the values that distinguish this clip from others. They include any secret in its location."""
        folder = getattr(self._location, "folder", "")  # the folder in which a command's relative paths start
        return str(self._location), folder, self._span.start, self._span.seconds, self._channel

    def in_all_channels(self) -> "Clip":
        """Return the same time span with no channel selected."""
        return self.over(self._span, None)

    def over(self, span: Span, channel: int | None) -> "Clip":
        """Return another clip of the same file."""
        return Clip.of_span(self._location, span, channel)

    def file_seconds(self) -> float:
        """Return the duration of the whole file."""
        return probe_seconds(self._location)

    def probed_duration(self) -> float:
        """Return the seconds from the start of the clip to the end of the file."""
        return probe_seconds(self._location, self._span.start)

    def files(self, *, backgrounds: bool = True) -> Iterator["Clip"]:
        """Yield the clips of real files that make up this clip. Backgrounds are tracks scaled or looped to fit."""
        yield self

    def decoded(
        self, rate: int | None = None, channel: Channel = None, excerpt: Excerpt | None = None
    ) -> tuple[Samples, int]:
        """Return the samples, as `audio` does, and their sample rate. With `excerpt`, decode only that part."""
        channel = self._channel if channel is None else channel
        samples, rate = load_span(self._location, self._span, rate, channel, excerpt)
        seconds = samples.shape[-1] / rate
        if self._probed is not None and excerpt is None and abs(seconds - self._probed) > 2 * TOLERANCE_SECONDS:
            raise Error(
                f"{shown(self._location)} lasts {seconds:.2f} s, but lasted {self._probed:.2f} s when it was probed. "
                "If the audio was meant to change, open the corpus once with refresh=True."
            )
        return samples, rate

    def fetch(self) -> None:
        """Read the bytes that decoding will need, so that a remote blob already has them."""
        fetch_span(self._location, self._span)

    def inspected(self) -> Inspection:
        """Return what the file's header says. Raise an error for any problem that the header or the end shows."""
        return inspect_span(self._location, self._span, self._channel)

    def stored_features(self) -> NDArray[np.float32] | None:
        """Return the features that are stored at the location instead of audio, as in a Kaldi ark, or None."""
        matrix = matrix_at(self._location)
        if matrix is None:
            return None
        if self.start is not None:
            raise Error("it is a segment of stored features, which cannot be cut. Open with columns={'start': None}.")
        return matrix.read()
