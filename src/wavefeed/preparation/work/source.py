"""Which audio of a row is prepared."""

from typing import NamedTuple

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.preparation.work.work import RowResult, Values, channel_setting
from wavefeed.tables.prepared import length_column
from wavefeed.tables.row import Row, blame


class AudioChoice(NamedTuple):
    """The clip and the channel to prepare.

    `clip` is a column of audio, the index of a clip in a conversation, or None for the row's audio.
    """

    clip: str | int | None = None
    channel: Channel = None

    @property
    def settings(self) -> Values:
        """The entries for a job's settings and facts."""
        return channel_setting(self.channel) | ({} if self.clip is None else {"clip": self.clip})

    def column(self, base_name: str) -> str:
        """Return the default name of the result's column. Tasks assume that `base_name` is from the row's audio."""
        if isinstance(self.clip, int):
            return f"clip{self.clip}_{base_name}".replace("-", "_minus")
        return base_name if self.clip is None else f"{self.clip}_{base_name}"

    def clip_of(self, row: Row) -> Clip | None:
        """Return the clip, or None if the row has no such clip."""
        if isinstance(self.clip, str):
            return None if row.get(self.clip) is None else row.clip(self.clip)
        if self.clip is None and row.has_audio():
            return row.clip()
        clips = row.message_clips()
        if clips is None:
            clips = [row.clip()]
        if self.clip is None and len(clips) > 1:
            raise Error(f"its conversation has {len(clips)} clips. Choose one with clip=0, or clip=-1 for the last.")
        index = self.clip or 0
        return clips[index] if -len(clips) <= index < len(clips) else None

    def samples(self, row: Row, rate: int | None) -> Samples | None:
        with blame(row):
            clip = self.clip_of(row)
            return None if clip is None else clip.audio(rate, channel=self.channel)


def no_array(column: str) -> RowResult:
    """Return the result for a row that lacks the clip."""
    return RowResult({column: None, length_column(column): None}, [column])
