"""From a row's columns to its conversation: finding the messages, and giving each tag its clip."""

import copy
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from wavefeed.errors import Error, warn
from wavefeed.manifests.conversations.mentions import Mention, malformed, mention_at
from wavefeed.manifests.conversations.messages import Messages, from_json, not_messages
from wavefeed.text.marks import AUDIO, Turn

TURN_COLUMNS = ("messages", "conversations", "conversation")
CLIP_COLUMNS = ("audios", "sound", "speech")
"""The columns that hold the clips for which tags stand. Without any, a tag stands for the row's own audio."""
OWN_AUDIO = "audio"
_ALPACA = ("instruction", "input", "output", "history")
COLUMNS = (*TURN_COLUMNS, *CLIP_COLUMNS, *_ALPACA, "system", "tools", "text", OWN_AUDIO)
"""All that a conversation depends on."""

Values = Mapping[str, Any]
"""A row's values in those columns, without any that is None."""
IsAudio = Callable[[str], bool]
"""Tells by its form whether a text is the location of audio."""


class Conversation(NamedTuple):
    turns: list[Turn]
    mentions: list[Mention]
    """One for each `AUDIO` in the turns."""
    tools: Any = None
    """The descriptions of the tools that the assistant may call."""


def may_be_among(columns: Container[str]) -> bool:
    """Whether rows with these columns can hold conversations."""
    return any(name in columns for name in TURN_COLUMNS) or ("instruction" in columns and "output" in columns)


def read(values: Values, is_audio: IsAudio) -> Conversation | None:
    """The row's conversation, or None if it has none."""
    column, written = _messages_in(values)
    if column is None:
        return None
    if not isinstance(written, list) or not written:
        raise not_messages(column)
    clips = _clips_in(values, is_audio)
    messages = Messages(column, tags_in_answers=bool(clips))
    for message in written:
        messages.add(message)
    if column != "messages" and "text" in values and not messages.mentions and not _has_other_clips(clips):
        return None  # a transcribed clip, with a column that merely has such a name

    turns = messages.turns
    if isinstance(system := values.get("system"), str) and system and turns[0].role != "system":
        turns = [Turn("system", system), *turns]
    turns, mentions = _with_tags_filled(turns, messages.mentions, clips, OWN_AUDIO in values)
    return Conversation(turns, mentions, from_json(values.get("tools") or None, "`tools`") or None)


def with_clips(values: Values, is_audio: IsAudio, change: Callable[[int, Mention], Mention]) -> dict[str, Any]:
    """The columns that name clips, with each mention as `change` gives it, given its place.

    `change` may set the path, and may clear the start to say that the new file is the clip alone. A mention without a
    path stays as it is, and so does the row's own audio.
    """
    changed = copy.deepcopy(dict(values))
    conversation = read(changed, is_audio)
    columns = []
    for place, mention in enumerate(conversation.mentions if conversation else ()):
        if mention.column != OWN_AUDIO and (new := change(place, mention)).path:
            mention.replace(new.path, new.start is not None)
            columns.append(mention.column)
    return {column: changed[column] for column in columns}


def clip_paths(cell: Any) -> list[str]:
    """The paths in one column's messages or list of clips, however malformed it is."""
    messages = Messages("", tags_in_answers=False)
    for place, item in enumerate(cell if isinstance(cell, list) else ()):
        with suppress(Error):
            if isinstance(item, dict) and ("role" in item or "from" in item):
                messages.add(item)
            else:
                messages.mentions.append(mention_at(cell, place, ""))
    return [mention.path for mention in messages.mentions if mention and mention.path]


def _messages_in(values: Values) -> tuple[str | None, Any]:
    """The column that holds the messages, and those. The names other than `messages` also serve for labels."""
    if "messages" in values:
        return "messages", values["messages"]
    for column in TURN_COLUMNS:
        written = values.get(column)
        if isinstance(written, list) and any(isinstance(own, dict) and {"from", "role"} & {*own} for own in written):
            return column, written
    if isinstance(values.get("instruction"), str) and "output" in values:
        return "instruction", list(_of_alpaca(values))
    return None, None


def _of_alpaca(values: Values) -> Iterable[dict[str, Any]]:
    history = values.get("history") or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise malformed("`history` must be a list of pairs, each of a question and its answer.")
    question = "\n".join(str(values[name]) for name in ("instruction", "input") if values.get(name))
    for asked, answer in [*history, (question, values["output"])]:
        if "<|startofspeech|>" in str(asked):
            raise malformed("beside an `instruction`, write a clip as <audio>, and list its path in `audios`.")
        yield {"role": "user", "content": asked}
        yield {"role": "assistant", "content": answer}


def _clips_in(values: Values, is_audio: IsAudio) -> list[Mention]:
    """The clips that lie beside the messages. A `source` or a `speech` may be a mere label, so its form decides."""
    for column in CLIP_COLUMNS:
        value = values.get(column)
        if not value or (column != "audios" and not _looks_like_clips(value, is_audio)):
            continue
        if isinstance(value, list):
            return [mention_at(value, place, column) for place in range(len(value))]
        return [mention_at(values, column, column)]
    return [_own_audio(values[OWN_AUDIO])] if OWN_AUDIO in values and is_audio(values[OWN_AUDIO]) else []


def _looks_like_clips(value: Any, is_audio: IsAudio) -> bool:
    first = value[0] if isinstance(value, list) else value
    return isinstance(first, dict) or (isinstance(first, str) and is_audio(first))


def _own_audio(path: str | None) -> Mention:
    return Mention(OWN_AUDIO, path, lambda path, keep_times: None)


def _has_other_clips(clips: list[Mention]) -> bool:
    return any(clip.column != OWN_AUDIO for clip in clips)


def _with_tags_filled(
    turns: list[Turn], mentions: list[Mention | None], clips: list[Mention], has_audio: bool
) -> tuple[list[Turn], list[Mention]]:
    """Give the n-th tag the n-th clip. As in ms-swift, missing tags are put at the start of the first question."""
    tags = mentions.count(None)
    named = [mention for mention in mentions if mention]
    if tags and not clips and has_audio:
        clips = [_own_audio(None)]  # whatever its name looks like
    if tags > len(clips):
        raise malformed(
            f"its turns have {tags} tags such as <audio>, but it has {len(clips)} clips for them. "
            "List one for each tag in `audios`, or remove the tags."
        )
    if named and len(clips) > tags:
        # The turns place their own clips, so nothing says where another would go. Often it repeats one of them.
        if not {clip.path for clip in clips[tags:]} <= {mention.path for mention in named}:
            warn(
                f"Some rows name clips within their turns, and have another in `{clips[0].column}` without a tag. "
                "That clip is not part of the conversation. To use it, write <audio> where it belongs."
            )
        clips = clips[:tags]
    if missing := len(clips) - tags:
        first = next((place for place, turn in enumerate(turns) if turn.role != "system"), 0)
        turns = [
            *turns[:first],
            turns[first]._replace(content=AUDIO * missing + turns[first].content),
            *turns[first + 1 :],
        ]
        mentions = [None] * len(clips)
    waiting = iter(clips)
    return turns, [mention or next(waiting) for mention in mentions]
