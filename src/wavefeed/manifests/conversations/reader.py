"""Reading a row's conversation: finding the messages among its columns, and giving each tag its clip."""

import copy
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.manifests.conversations.mentions import Mention, malformed, mention_at
from wavefeed.manifests.conversations.messages import Messages, bad_messages_error, from_json, role_in
from wavefeed.text.marks import AUDIO, Turn

TURN_COLUMNS = ("messages", "conversations", "conversation")
CLIP_COLUMNS = ("audios", "sound", "speech")
"""The columns that hold the clips for the tags. If a row has none of them, a tag stands for the row's `audio`."""
ROW_AUDIO = "audio"
_ALPACA = ("instruction", "input", "output", "history")
PART_COLUMNS = ("prompt", "completion", "chosen", "query", "response")
"""The columns that hold a part of a conversation, as text or as messages."""
_PAIRS = (("prompt", "completion"), ("prompt", "chosen"), ("query", "response"))
_CONVERSATION_PAIRS = (*_PAIRS, ("instruction", "output"), ("instruction", "chosen"), ("chosen", "rejected"))
REJECTED_TURN_COLUMNS = ("rejected", "rejected_messages")
VERDICT_COLUMNS = ("kto_tag", "label")
COLUMNS = (
    *TURN_COLUMNS,
    *CLIP_COLUMNS,
    *_ALPACA,
    *PART_COLUMNS,
    *VERDICT_COLUMNS,
    "system",
    "tools",
    "text",
    ROW_AUDIO,
)
"""All columns that a conversation depends on."""

RowValues = Mapping[str, Any]
"""A row's values in `COLUMNS`, without those that are None."""
IsAudio = Callable[[str], bool]
"""A function that returns whether a text looks like the location of audio."""


class Conversation(NamedTuple):
    turns: list[Turn]
    mentions: list[Mention]
    """One clip for each `AUDIO` in the turns."""
    tools: Any = None
    """The descriptions of the tools that the assistant may call."""
    rejection: tuple[str, Any] | None = None
    """The column and the value that mark the answer as bad."""

    def check_not_rejected(self) -> None:
        """Raise an error if the answer is marked as bad, and so must not be trained on."""
        if self.rejection:
            column, value = self.rejection
            raise Error(
                f"its answer is marked as a bad one by {column}={value!r}. Train on the others, with "
                f"corpus.filter(lambda row: row[{column!r}] != {value!r}). If {column!r} means something else, use "
                f"corpus.with_columns({column}=None)."
            )


def may_hold_conversation(columns: Container[str]) -> bool:
    """Return whether rows with these columns can hold conversations."""
    return any(name in columns for name in TURN_COLUMNS) or any(
        a in columns and b in columns for a, b in _CONVERSATION_PAIRS
    )


def read(values: RowValues, is_audio: IsAudio) -> Conversation | None:
    """Return the row's conversation, or None if the row has none."""
    parts = _parts_in(values)
    if not parts:
        return None
    clips = _clips_in(values, is_audio)
    messages = Messages(tags_in_answers=bool(clips))
    for column, written in parts:
        if isinstance(written, str) and column in PART_COLUMNS:
            messages.add_text(values, column, "user" if column in ("prompt", "query") else "assistant")
            continue
        if not isinstance(written, list) or not written:
            raise bad_messages_error(column)
        for message in written:
            messages.add(message, column)
    is_named = parts[0][0] in ("messages", "prompt")
    if not is_named and "text" in values and not messages.mentions and not _has_other_clips(clips):
        return None  # a transcribed clip, with a column that merely has such a name
    if messages.unknown_role is not None:
        raise malformed(f"a turn has the role {messages.unknown_role!r}. Use user, assistant, system or tool.")

    turns = messages.turns
    if isinstance(system := values.get("system"), str) and system and turns[0].role != "system":
        turns = [Turn("system", system), *turns]
    turns, mentions = _with_tags_filled(turns, messages.mentions, clips, ROW_AUDIO in values)
    return Conversation(
        turns, mentions, from_json(values.get("tools") or None, "`tools`") or None, _rejection_in(values)
    )


def _rejection_in(values: RowValues) -> tuple[str, Any] | None:
    """Return the column and value that mark the answer as bad. A `label` of 0 does not count: it is often a class."""
    for column in VERDICT_COLUMNS:
        if str(values.get(column)).lower() in (("false", "0") if column == "kto_tag" else ("false",)):
            return column, values[column]
    return None


def with_clips(values: RowValues, is_audio: IsAudio, change: Callable[[int, Mention], Mention]) -> dict[str, Any]:
    """Return the columns that name clips, with each mention replaced by `change(index, mention)`.

    `change` may set the path. It may also clear the start, to say that the new file holds only the clip. If it returns
    no path, the mention is unchanged. The row's `audio` is never changed.
    """
    changed = copy.deepcopy(dict(values))
    conversation = read(changed, is_audio)
    columns = []
    for index, mention in enumerate(conversation.mentions if conversation else ()):
        if mention.column != ROW_AUDIO and (new := change(index, mention)).path:
            mention.replace(new.path, new.start is not None)
            columns.append(mention.column)
    return {column: changed[column] for column in columns}


def clip_paths(cell: Any) -> list[str]:
    """Return the paths in one column's messages or list of clips, even if the value is malformed."""
    return [mention.path for mention in _mentions_in(cell, "") if mention.path]


def with_clips_in(cell: Any, column: str, change: Callable[[int, Mention], Mention]) -> Any:
    """Return one column's messages, with their mentions changed as in `with_clips`."""
    cell = copy.deepcopy(cell)
    for index, mention in enumerate(_mentions_in(cell, column) if _are_messages(cell) else ()):
        if not mention.samples and (new := change(index, mention)).path:
            mention.replace(new.path, new.start is not None)
    return cell


def _mentions_in(cell: Any, column: str) -> list[Mention]:
    messages = Messages(tags_in_answers=False)
    for index, item in enumerate(cell if isinstance(cell, list) else ()):
        with suppress(Error):
            if isinstance(item, dict) and ("role" in item or "from" in item):
                messages.add(item, column)
            else:
                messages.mentions.append(mention_at(cell, index, column))
    return list(filter(None, messages.mentions))


def _parts_in(values: RowValues) -> list[tuple[str, Any]]:
    """Return the columns that hold the conversation, in order, each with its messages or its text."""
    chosen = values.get("chosen")
    answer = (
        [("chosen", [chosen] if isinstance(chosen, dict) else chosen)] if isinstance(chosen, str | dict | list) else []
    )
    is_whole = _are_messages(chosen) and sum(map(_is_question, values["chosen"])) > 0
    for column in TURN_COLUMNS:  # a column with another name than `messages` may hold only a label
        if column in values and (column == "messages" or _are_messages(values[column])):
            is_open = _are_messages(values[column]) and _is_question(values[column][-1])
            return [(column, values[column]), *(answer if is_open and not is_whole else ())]
    if is_whole:
        return answer
    if isinstance(values.get("instruction"), str) and ("output" in values or answer):
        return [("instruction", _of_alpaca(values)), *(() if "output" in values else answer)]
    for question, reply in _PAIRS:
        if all(isinstance(values.get(name), str) or _are_messages(values.get(name)) for name in (question, reply)):
            history = [("history", _history_in(values))] if question == "query" and values.get("history") else []
            return [*history, (question, values[question]), (reply, values[reply])]
    return []


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and {"from", "role"} & {*item} for item in value)


def _is_question(message: Any) -> bool:
    return isinstance(message, dict) and role_in(message) in ("user", "tool")


def _history_in(values: RowValues) -> list[dict[str, Any]]:
    history = values.get("history") or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise malformed("`history` must be a list of pairs, each of a question and its answer.")
    return [
        message for asked, answer in history for message in (_question(asked), {"role": "assistant", "content": answer})
    ]


def _of_alpaca(values: RowValues) -> list[dict[str, Any]]:
    question = "\n".join(str(values[name]) for name in ("instruction", "input") if values.get(name))
    answers = [{"role": "assistant", "content": values["output"]}] if "output" in values else []
    return [*_history_in(values), _question(question), *answers]


def _question(text: Any) -> dict[str, Any]:
    if "<|startofspeech|>" in str(text) or "</audio>" in str(text):
        raise malformed("in an `instruction` or a `history`, write a clip as <audio>, and list its path in `audios`.")
    return {"role": "user", "content": text}


def _clips_in(values: RowValues, is_audio: IsAudio) -> list[Mention]:
    """Return the clips outside the messages. `sound` or `speech` may hold only a label, so its form decides."""
    for column in CLIP_COLUMNS:
        value = values.get(column)
        if not value or (column != "audios" and not _looks_like_clips(value, is_audio)):
            continue
        if isinstance(value, list):
            return [mention_at(value, index, column) for index in range(len(value))]
        return [mention_at(values, column, column)]
    return [_row_audio(values[ROW_AUDIO])] if ROW_AUDIO in values and is_audio(values[ROW_AUDIO]) else []


def _looks_like_clips(value: Any, is_audio: IsAudio) -> bool:
    first = value[0] if isinstance(value, list) else value
    return isinstance(first, dict) or (isinstance(first, str) and is_audio(first))


def _row_audio(path: str | None) -> Mention:
    return Mention(ROW_AUDIO, path, lambda path, keep_times: None)


def _has_other_clips(clips: list[Mention]) -> bool:
    return any(clip.column != ROW_AUDIO for clip in clips)


def _with_tags_filled(
    turns: list[Turn], mentions: list[Mention | None], clips: list[Mention], has_audio: bool
) -> tuple[list[Turn], list[Mention]]:
    """Give the n-th tag the n-th clip. As in ms-swift, missing tags are put at the start of the first question."""
    named = [mention for mention in mentions if mention and not mention.samples]
    tags = len(mentions) - len(named)
    if tags and not clips and has_audio:
        clips = [_row_audio(None)]  # even if its name does not look like audio
    if tags > len(clips) and any(mention and mention.samples for mention in mentions):
        raise malformed(
            "a turn has samples without a sample rate. Give them as {'array': ..., 'sampling_rate': 16000}."
        )
    if tags > len(clips):
        raise malformed(
            f"its turns have {tags} tags such as <audio>, but it has {len(clips)} clips for them. "
            "List one for each tag in `audios`, or remove the tags."
        )
    if named and len(clips) > tags:
        # The turns name their clips, so an extra clip has no position. Often it only repeats one of them.
        paths = [mention.path for mention in named]
        for clip in clips[tags:] if all(map(_is_original_file, paths)) else ():
            if clip.column != ROW_AUDIO and _is_original_file(clip.path) and clip.path not in paths:
                raise malformed(
                    f"its turns name their own clips, and no tag places {clip.path!r} of `{clip.column}`. Write "
                    "<audio> where it belongs, or remove it."
                )
        clips = clips[:tags]
    if missing := len(clips) - tags:
        first = next((index for index, turn in enumerate(turns) if turn.role != "system"), 0)
        turns = [
            *turns[:first],
            turns[first]._replace(content=AUDIO * missing + turns[first].content),
            *turns[first + 1 :],
        ]
        mentions = [None] * len(clips)
    waiting = iter(clips)
    return turns, [
        mention
        if mention and not mention.samples
        else next(waiting)._replace(samples=mention.samples if mention else None)
        for mention in mentions
    ]


def _is_original_file(path: str | None) -> bool:
    """Return whether a path is outside shards and the cache. A copy there may have another name in the row."""
    return path is not None and "#" not in path and "/embedded/" not in path
