"""Finding the assistant's answers in the text that a chat template makes from a conversation.

The template always gets the real turns, because its output may depend on an answer's content. To find an answer, the
conversation is rendered again with a mark instead of the answer.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.text.marks import ANSWER, Turn

Render = Callable[[Sequence[Turn], bool], str]
"""A function that returns the text of some turns. With True, the text continues to the start of the next answer."""
_REASONING = ("reasoning_content", "reasoning", "thinking")
_TAG = re.compile(r"<[^<>]*>")
AnswerParts = tuple[str, str, str]
"""An answer as leading white space, words, and trailing white space."""


class Answer(NamedTuple):
    """The position of an answer in the text, without the token that ends its turn."""

    start: int
    end: int
    trained: bool


class AnswerContext(NamedTuple):
    """The text around the words of a conversation's only answer."""

    before: str
    after: str
    """The neighbouring texts, `before` and `after`, are encoded together with the words."""
    others: int
    """The number of all other tokens."""


def turns_to_use(turns: Sequence[Turn], *, generate: bool) -> Sequence[Turn]:
    """Return the turns of a sequence. With `generate`, they stop before the assistant's last answer."""
    if generate:
        turns = turns[:-1] if turns[-1].role == "assistant" else turns
        if not turns:
            raise Error("its messages have no turn of the user. Add one.")
    elif not any(turn.role == "assistant" for turn in turns):
        raise Error("its messages have no turn of the assistant. Add one.")
    elif not any(turn.role == "assistant" and turn.trained for turn in turns):
        raise Error("every turn of the assistant is excluded from the loss. Remove the row.")
    return turns


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """Return turns or tools with `change` applied to every text in them."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Turn):
        extras = with_texts_changed(dict(value.extras), change) if value.extras else {}
        return Turn(change(value.role), change(value.content), value.trained, extras)
    if isinstance(value, list | tuple):
        return [with_texts_changed(item, change) for item in value]
    if isinstance(value, dict):
        return {with_texts_changed(key, change): with_texts_changed(item, change) for key, item in value.items()}
    return value


def split_answer(answer: str, template: object) -> AnswerParts | None:
    """Split the answer into three parts, or return None if this template might change its words.

    The tokens of a split answer can be counted within an `AnswerContext`, without rendering the template.
    """
    words = answer.strip()
    if not words or ("<" in words and any(tag in str(template) for tag in _TAG.findall(words))):
        return None
    before, _, after = answer.partition(words)
    return before, words, after


def text_and_answers(
    render: Render, turns: Sequence[Turn], end_tokens: Iterable[str], *, generate: bool
) -> tuple[str, list[Answer]]:
    """Return the template's text, and each answer in it. `end_tokens` are all tokens that may end a turn."""
    text = render(turns, generate)
    indexes = [index for index, turn in enumerate(turns) if turn.role == "assistant"]
    answers = _as_written(text, render(_marked(turns, indexes), generate), [turns[index] for index in indexes])
    if answers is None:
        answers = [_rewritten(text, render, turns, index, end_tokens, generate) for index in indexes]
    for index, answer in zip(indexes, answers, strict=True):
        check_extras(
            turns[index], text[answer.start : answer.end], needs_reasoning=index == len(turns) - 1 and not generate
        )
    return text, answers


def check_extras(turn: Turn, text: str, *, needs_reasoning: bool) -> None:
    """Raise an error if an answer's text lacks its tool calls or reasoning.

    Many templates drop the reasoning of earlier turns on purpose, so it is checked only with `needs_reasoning`.
    """
    if not turn.extras:
        return
    if any(call["function"]["name"] not in text for call in turn.extras.get("tool_calls", ())):
        raise Error("an answer calls a tool, but there is no chat template that writes calls. Use one that does.")
    reasonings = [str(turn.extras[name]).strip() for name in _REASONING if name in turn.extras]
    if needs_reasoning and turn.trained and not all(reasoning in text for reasoning in reasonings):
        raise Error(
            "an answer has reasoning, but there is no chat template that writes it. Use a template that does, move the "
            "reasoning into the answer's content, or remove it with corpus.with_columns(messages=...)."
        )


def _marked(turns: Sequence[Turn], indexes: Sequence[int]) -> list[Turn]:
    return [Turn(turn.role, ANSWER) if index in indexes else turn for index, turn in enumerate(turns)]


def _as_written(text: str, marked: str, turns: Sequence[Turn]) -> list[Answer] | None:
    """Return the answers if the template wrote each one unchanged, and otherwise None."""
    first, *gaps = marked.split(ANSWER)
    if len(gaps) != len(turns):
        return None
    pieces = [first]
    answers = []
    start = len(first)
    for turn, gap in zip(turns, gaps, strict=True):
        answers.append(Answer(start, start + len(turn.content), turn.trained))
        pieces += [turn.content, gap]
        start += len(turn.content) + len(gap)
    return answers if "".join(pieces) == text else None


def _rewritten(
    text: str, render: Render, turns: Sequence[Turn], index: int, end_tokens: Iterable[str], generate: bool
) -> Answer:
    """Find an answer that the template trimmed, or wrote with its reasoning or tool calls."""
    before, mark, after = render(_marked(turns, [index]), generate).partition(ANSWER)
    if not mark:
        raise Error("an answer was lost: the chat template drops it. Use another template.")
    start = len(before) if text.startswith(before) else _start_of_answer(text, before, render, turns[:index])
    end = len(text) - len(after)
    if not text.endswith(after):
        through = render(turns[: index + 1], False)
        end = max((through.rfind(token) for token in end_tokens), default=-1) if text.startswith(through) else -1
    if end < start:
        raise Error("the chat template rewrites its turns so that an answer cannot be found. Use another template.")
    return Answer(start, end, turns[index].trained)


def _start_of_answer(text: str, before_mark: str, render: Render, earlier: Sequence[Turn]) -> int:
    """Return where the model would begin to generate, or else the tag where the real and marked texts differ."""
    shared = os.path.commonprefix([text, before_mark])  # noqa: RUF071, which is about paths
    if earlier:
        prompt = render(earlier, True)
        if shared.startswith(prompt) and prompt != render(earlier, False):
            return len(prompt)
    return shared.rfind("<") if shared.rfind("<") > shared.rfind(">") else len(shared)
