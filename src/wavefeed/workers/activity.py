"""What a thread is doing, for the report of a job that is late."""

import sys
import threading
import traceback

_SHOWN_CALLS = 6
_subjects: dict[int, object] = {}


def working_on(subject: object) -> None:
    """Record what this thread is working on, such as a row, or None. It is converted to text only for a report."""
    if subject is None:
        _subjects.pop(threading.get_ident(), None)
    else:
        _subjects[threading.get_ident()] = subject


def activity_of(thread: int | None) -> str:
    """Return a text that says what a thread is working on, with its innermost calls."""
    frame = sys._current_frames().get(thread or 0)
    calls = traceback.format_stack(frame, _SHOWN_CALLS) if frame else []
    subject = _subjects.get(thread or 0)
    return f"is {'' if subject is None else f'on {subject!r}, '}in:\n{''.join(calls).rstrip()}"
