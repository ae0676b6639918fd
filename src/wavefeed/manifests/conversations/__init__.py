"""Reading the rows that hold a conversation, in any toolkit's form."""

from wavefeed.manifests.conversations.mentions import Mention
from wavefeed.manifests.conversations.reader import (
    CLIP_COLUMNS,
    COLUMNS,
    PART_COLUMNS,
    REJECTED_TURN_COLUMNS,
    ROW_AUDIO,
    TURN_COLUMNS,
    VERDICT_COLUMNS,
    Conversation,
    clip_paths,
    may_hold_conversation,
    read,
    with_clips,
    with_clips_in,
)

__all__ = [
    "CLIP_COLUMNS",
    "COLUMNS",
    "PART_COLUMNS",
    "REJECTED_TURN_COLUMNS",
    "ROW_AUDIO",
    "TURN_COLUMNS",
    "VERDICT_COLUMNS",
    "Conversation",
    "Mention",
    "clip_paths",
    "may_hold_conversation",
    "read",
    "with_clips",
    "with_clips_in",
]
