"""Reading the rows that hold a conversation, in any toolkit's form."""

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
