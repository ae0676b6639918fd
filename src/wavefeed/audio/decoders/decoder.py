"""What the loading code needs from the decoder of one open file."""

from abc import ABC, abstractmethod

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.limits import SAMPLES
from wavefeed.storage.blobs import Blob

REPLACE = "Replace the file, or remove the row."
GAP_SECONDS = 0.25
"""By how much timestamps must run ahead of the samples to count as a gap."""


class Unsupported(Error):
    """Audio that no decoder here reads, though another program may."""


class Damaged(Error):
    """A fault in a file's bytes, which any later reading of the same bytes would find again."""


class Declined(Exception):
    """A shortcut does not serve for these samples, so they must be decoded in full."""


def damaged(blob: Blob, cause: str) -> Damaged:
    return Damaged(f"{blob.name} is damaged: {cause}. {REPLACE}")


def cut_short(blob: Blob, cause: str, remedy: str = REPLACE) -> Damaged:
    return Damaged(f"{blob.name} is cut short: {cause}. {remedy}", kind="cut_audio")


def changes_midway(blob: Blob) -> Damaged:
    return Damaged(f"{blob.name} changes its rate or channels midway. Convert it.")


def check_size(name: str, samples: int) -> None:
    """Refuse to decode more samples than the limit, counting all channels."""
    if samples > SAMPLES:
        raise Error(f"{name} would give more than {SAMPLES:,} samples, which is the limit. Read it in segments.")


class Decoder(ABC):
    """The audio of one open file."""

    name = ""
    blob: Blob
    rate: int
    converted_rate: int | None = None
    """The rate that a pipe converts to."""
    channels: int
    length: int
    """Samples in each channel, as the file declares it."""
    integers = False
    """Whether the file holds integers, which cannot be NaN."""
    bits: int | None = None
    """The width of those integers, where it is known."""
    slack_seconds = 0.01
    """How far the samples may fall short of `length` in an undamaged file."""

    @abstractmethod
    def read(self, first: int, count: int) -> Samples:
        """Up to `count` samples from number `first` on, shaped (samples, channels), with full scale at 1.0."""

    def fetch(self, first: int, count: int) -> None:
        """Have the blob read the bytes that `read` would need, so that a remote one keeps them."""
        self.read(first, count)

    def at_rate(self, rate: int) -> "Decoder":
        """A decoder that gives the same audio at `rate` as accurately as resampling would, or else this one."""
        return self

    def mono_for(self, rate: int) -> "Decoder | None":
        """A faster decoder for the average of the channels, accurate after resampling to `rate`, if there is one.

        Its `read` may raise `Declined`.
        """
        return None

    def reaches(self, end: int) -> bool:
        """Whether the samples up to `end` are there, as far as that can be told quickly. Nothing may be read after."""
        last_needed = max(0, end - 1 - int(self.slack_seconds * self.rate))
        return len(self.read(last_needed, 1)) > 0

    def first_gap(self) -> float | None:
        """Return the second after which its timestamps first run ahead of its samples, if they do."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the decoder holds besides the file."""
