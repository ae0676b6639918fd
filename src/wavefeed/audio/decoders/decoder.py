"""The interface of a decoder for one open file, and the errors that decoders raise."""

from abc import ABC, abstractmethod

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.limits import SAMPLES
from wavefeed.storage.blobs import Blob

REPLACE_FIX = "Replace the file, or remove the row."
GAP_SECONDS = 0.25
"""How far timestamps must run ahead of the samples to count as a gap."""


class Unsupported(Error):
    """Audio that none of our decoders can read, though another program may."""


class Damaged(Error):
    """A problem in a file's bytes. Reading the same bytes again would find it again, so it can be cached."""


class Declined(Exception):
    """A shortcut cannot decode these samples, so they need a full decode."""


def damaged(blob: Blob, cause: str) -> Damaged:
    return Damaged(f"{blob.name} is damaged: {cause}. {REPLACE_FIX}")


def truncated(blob: Blob, cause: str, fix: str = REPLACE_FIX) -> Damaged:
    return Damaged(f"{blob.name} is truncated: {cause}. {fix}", kind="cut_audio")


def changes_midway(blob: Blob) -> Damaged:
    return Damaged(f"{blob.name} changes its sample rate or channels midway. Convert it to FLAC with ffmpeg.")


def check_size(name: str, samples: int) -> None:
    """Raise an error if `samples`, counted over all channels, exceeds the limit for one decode."""
    if samples > SAMPLES:
        raise Error(f"{name} would give more than {SAMPLES:,} samples, which is the limit. Read it in segments.")


class Decoder(ABC):
    """The audio of one open file."""

    name = ""
    blob: Blob
    rate: int
    converted_rate: int | None = None
    """The sample rate to which a pipe command converts, if any."""
    channels: int
    length: int
    """The number of samples per channel, as the file declares it."""
    integers = False
    """Whether the file holds integers, which cannot be NaN."""
    bits: int | None = None
    """The bit depth of those integers, if it is known."""
    slack_seconds = 0.01
    """How much shorter than `length` the audio of an undamaged file may be."""

    @abstractmethod
    def read(self, first: int, count: int) -> Samples:
        """Return up to `count` samples from index `first`, shaped (samples, channels), with full scale at 1.0."""

    def fetch(self, first: int, count: int) -> None:
        """Read the bytes that `read` would need, so that a remote blob caches them."""
        self.read(first, count)

    def at_rate(self, rate: int) -> "Decoder":
        """Return a decoder that gives this audio at `rate` as accurately as resampling would, or else `self`."""
        return self

    def mono_for(self, rate: int) -> "Decoder | None":
        """Return a faster decoder for the average of the channels, or None if there is none.

        Its samples are accurate after resampling to `rate`. Its `read` may raise `Declined`.
        """
        return None

    def reaches(self, end: int) -> bool:
        """Return whether the samples up to `end` exist, as far as a quick test shows. Do not read after this call."""
        last_needed = max(0, end - 1 - int(self.slack_seconds * self.rate))
        return len(self.read(last_needed, 1)) > 0

    def first_gap(self) -> float | None:
        """Return the time in seconds after which the timestamps first run ahead of the samples, or None."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release everything that the decoder holds, except the file."""
