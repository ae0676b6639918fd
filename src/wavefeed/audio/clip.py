"""A clip: a stretch of audio, as a value. Making one reads nothing."""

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
    """A stretch of audio: where its file is, where in that it starts, how long it lasts, and its channel.

    Get one from `row.clip()` or `row.clips`. It is cheap to make, compare and pickle, as only `audio` decodes.

    Args:
        location: A path, a URL, or any other location that a manifest may give.
        start: Seconds from the start of the file. Without it, the clip is the whole file.
        duration: Seconds. A whole file must last this long. Without it, the clip reaches to the end of the file.
        channel: From 0. Without it, channels are averaged.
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
            None if start is None else real_number("start", start, least=0),
            None if duration is None else real_number("duration", duration, least=0),
        )
        self._channel = None if channel is None else whole_number("channel", channel, least=0)
        self._probed: float | None = None

    @property
    def location(self) -> str:
        """Where its file is. From a corpus, it is absolute, and carries that corpus's storage options."""
        return self._location

    @property
    def start(self) -> float | None:
        """Seconds from the start of its file, or None if it is the whole file."""
        return self._span.start

    @property
    def channel(self) -> int | None:
        """The channel that it takes, or None if it averages them."""
        return self._channel

    @property
    def duration(self) -> float:
        """Seconds. If nothing has stated them, they are read from the file's header."""
        if self._span.seconds is not None:
            return self._span.seconds
        if self._probed is None:
            self._probed = self.probed_duration()
        return self._probed

    def part(self, start: float, seconds: float | None = None) -> "Clip":
        """The clip that begins `start` seconds into this one, and lasts `seconds` or to this one's end.

        A part that ends up to 0.1 s past this clip is clamped. Any further is an error.
        """
        start = real_number("start", start, least=0)
        if seconds is not None:
            seconds = real_number("seconds", seconds, above=0)
        own = self._span
        if own.seconds is not None:  # otherwise it ends with its file, against which reading checks the part
            left = own.seconds - start
            if left <= 0 or (seconds or 0) > left + TOLERANCE_SECONDS:
                raise Error(
                    f"a part that reaches to {start + (seconds or 0):g} s does not lie within this clip of "
                    f"{shown(self._location)}, which lasts {own.seconds:g} s. Correct its times.",
                    kind="segment_out_of_range",
                )
            if seconds is not None:
                seconds = min(seconds, left)
            elif own.start is not None:
                seconds = left
        file_seconds = own.seconds if own.start is None else own.file_seconds
        span = own._replace(
            start=(own.start or 0) + start,
            seconds=seconds,
            file_seconds=file_seconds,
            in_step=own.in_step and own.start is not None,
        )
        return self.over(span, self._channel)

    def audio(self, rate: int | None = None, *, channel: Channel = None) -> Samples:
        """Its float32 samples at `rate` (None keeps the file's), with full scale at 1.0. Nothing else is decoded.

        They are one-dimensional. A `channel` given here replaces the clip's own, and "all" gives (channels, samples).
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

    # The rest is for wavefeed's other parts, and the manual does not show it.

    @classmethod
    def of_span(cls, location: str, span: Span, channel: int | None = None, probed: float | None = None) -> "Clip":
        """A clip from values that are checked already. `probed` is the duration that its file was found to have."""
        clip = cls.__new__(cls)
        clip._location, clip._span, clip._channel, clip._probed = location, span, channel, probed
        return clip

    @property
    def stated_duration(self) -> float | None:
        """The duration that the clip was given, if any."""
        return self._span.seconds

    def identity(self) -> tuple[object, ...]:
        """All that tells the clip from others, with any secret in its location."""
        folder = getattr(self._location, "folder", "")  # where a command's relative paths start from
        return str(self._location), folder, self._span.start, self._span.seconds, self._channel

    def in_all_channels(self) -> "Clip":
        """The same time span, without a choice of a channel."""
        return self.over(self._span, None)

    def over(self, span: Span, channel: int | None) -> "Clip":
        """Return another clip of the same file."""
        return Clip.of_span(self._location, span, channel)

    def file_seconds(self) -> float:
        """Return the duration of its whole file."""
        return probe_seconds(self._location)

    def probed_duration(self) -> float:
        """Return the seconds from its start to the end of its file."""
        return probe_seconds(self._location, self._span.start)

    def files(self, *, backgrounds: bool = True) -> Iterator["Clip"]:
        """Yield the clips of real files that it is made of. Backgrounds are tracks that are scaled or looped to fit."""
        yield self

    def decoded(
        self, rate: int | None = None, channel: Channel = None, excerpt: Excerpt | None = None
    ) -> tuple[Samples, int]:
        """As `audio`, with the sample rate. An `excerpt` is a part whose start is chosen among the file's samples."""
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
        """Read the bytes that decoding will need, so that a remote blob has them by then."""
        fetch_span(self._location, self._span)

    def inspected(self) -> Inspection:
        """What the file's header says. It raises whatever the header and the file's end show to be wrong."""
        return inspect_span(self._location, self._span, self._channel)

    def stored_features(self) -> NDArray[np.float32] | None:
        """The features that are stored at the location in place of audio, as in a Kaldi ark, or else None."""
        matrix = matrix_at(self._location)
        if matrix is None:
            return None
        if self.start is not None:
            raise Error("it is a segment of stored features, which cannot be cut. Open with columns={'start': None}.")
        return matrix.read()
