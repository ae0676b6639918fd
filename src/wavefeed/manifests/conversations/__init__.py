"""The one reader of rows that hold a conversation, in whichever form they are written."""

from wavefeed.manifests.conversations.mentions import Mention
from wavefeed.manifests.conversations.reader import (
    CLIP_COLUMNS,
    COLUMNS,
    OWN_AUDIO,
    PART_COLUMNS,
    REJECTED_TURN_COLUMNS,
    TURN_COLUMNS,
    VERDICTS,
    Conversation,
    clip_paths,
    may_be_among,
    read,
    with_clips,
    with_clips_in,
)

__all__ = [
    "CLIP_COLUMNS",
    "COLUMNS",
    "OWN_AUDIO",
    "PART_COLUMNS",
    "REJECTED_TURN_COLUMNS",
    "TURN_COLUMNS",
    "VERDICTS",
    "Conversation",
    "Mention",
    "clip_paths",
    "may_be_among",
    "read",
    "with_clips",
    "with_clips_in",
]
