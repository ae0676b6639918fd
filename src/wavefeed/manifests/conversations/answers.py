"""One side of a preference pair, as a whole conversation."""

from typing import Any

from wavefeed.manifests.conversations.messages import role_in


def with_answer(messages: Any, answer: Any) -> Any:
    """Return the messages with `answer` as the last answer.

    `answer` is a text, one message, several messages, or the whole conversation.
    """
    if answer is None or not isinstance(messages, list):
        return messages
    if isinstance(answer, str):
        answer = {"role": "assistant", "content": answer}
    answer = answer if isinstance(answer, list) else [answer]
    if any(_role(message) == "user" for message in answer):
        return answer
    has_calls = any(_role(message) == "tool" for message in answer)
    questions = [
        number for number, message in enumerate(messages) if _role(message) in ("user", "user" if has_calls else "tool")
    ]
    return [*messages[: max(questions, default=-1) + 1], *answer]


def _role(message: Any) -> str | None:
    return role_in(message) if isinstance(message, dict) else None
