"""Sizes of rows other than their durations, such as counts of tokens. Each is cached under what it was found from."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from wavefeed.audio.clip import Clip
from wavefeed.errors import Error
from wavefeed.faults import Fault, Faults
from wavefeed.manifests import conversations
from wavefeed.tables.column import Numbers
from wavefeed.tables.mapper import Mapper
from wavefeed.tables.measure import Floats, Measure
from wavefeed.tables.row import Row
from wavefeed.tables.view import View

_Value = TypeVar("_Value")
_SPOT_CHECKS = 8


def sizes_of(
    view: View,
    read: Callable[[Row], _Value],
    size: Callable[[_Value], float],
    key: object,
    columns: Sequence[str] | None = None,
) -> Floats:
    """Return `size(read(row))` for each row. `key` must stand for what both functions do, and be JSON-safe.

    The sizes are cached under the view's content or, where a function computes a column, under a hash of all that
    `read` gives. The hash is much quicker if `columns` names all that `read` reads. A few fresh sizes go into the name
    too, for whatever `key` cannot see of the functions.
    """
    function = partial(_checked_size, read, size)
    spots = view.numbers()[:: max(1, len(view) // _SPOT_CHECKS)]
    fresh = Mapper(function, view.numbered, keep_faults=True).here(spots)
    content = view.content() or _inputs(view, read, ["text"] if read is Row.text else columns)
    name = [content, [None if isinstance(found, Fault) else found for found in fresh], key]
    return _measured(view, function, name, "Measuring rows", threads=False)


def sizes_of_files(
    view: View,
    read: Callable[[Row], _Value],
    size: Callable[[_Value], float],
    key: object,
    columns: Sequence[str] | None = None,
) -> Floats:
    """Return the same where `read` gives a location or a clip, and `size` opens its file. Slow files use threads."""
    function = partial(_checked_size, read, size)
    return _measured(view, function, [_inputs(view, read, columns), key], "Measuring files", threads=True)


def clip_durations(view: View, clip_of: Callable[[Row], Clip]) -> Floats:
    """Return the duration of some clip of each row."""
    return sizes_of_files(view, clip_of, lambda clip: clip.duration, "seconds")


def conversation_seconds(view: View) -> Floats:
    """Return the seconds of each row's first clip, its second and so on, shaped (clips, rows). 0 stands for no clip.

    A row without a conversation has its audio as its one clip.
    """
    if not any(conversations.may_be_among(table.names) for table in view.tables):
        return view.durations()[None]
    counts = sizes_of(view, _clips_in_conversation, float, "clips", conversations.COLUMNS).astype(np.int64)
    alone = counts < 0
    seconds = np.zeros((counts.max(initial=1), len(view)))
    seconds[0, alone] = view.where(alone).durations()
    for index in range(len(seconds)):
        seconds[index, counts > index] = sizes_of_files(
            view.where(counts > index),
            partial(_clip_in_conversation, index),
            lambda clip: clip.duration,
            ["seconds", index],
            [*conversations.COLUMNS, "start", "channel"],
        )
    return seconds


def _clips_in_conversation(row: Row) -> int:
    """Return how many clips the row's conversation has, or -1 if it has no conversation."""
    conversation = row.conversation()
    return -1 if conversation is None else len(conversation.mentions)


def _clip_in_conversation(index: int, row: Row) -> Clip:
    conversation = row.conversation()
    assert conversation
    return row.mentioned_clip(conversation.mentions[index])


def _measured(view: View, function: Callable[[Row], float], name: object, label: str, *, threads: bool) -> Floats:
    measure = Measure(view.cache_path(".npy", None, name), len(view))
    mapper = Mapper(function, view.unselected().numbered, view.thorough, threads)

    def find(positions: Numbers) -> Any:
        return mapper.spread(view.numbers(positions), label, view.engine)

    if faults := measure.fill(np.arange(len(view)), find):
        numbers = view.numbers()
        raise Faults({int(numbers[position]): fault for position, fault in faults.items()})
    return np.array(measure.known())


def _checked_size(read: Callable[[Row], _Value], size: Callable[[_Value], float], row: Row) -> float:
    found = size(read(row))
    if not isinstance(found, int | Real) or not math.isfinite(found):
        raise Error(f"its measure must be a finite number, not {found!r}.")
    return float(found)


def _inputs(view: View, read: Callable[[Row], Any], columns: Sequence[str] | None) -> str:
    """Return a text that stands for all that `read` gives."""
    if columns:
        with suppress(Exception):  # the rows are then read one by one, which finds all bad ones
            return view.digest(dict.fromkeys(table.names.get(name, name) for table in view.tables for name in columns))
    digest = hashlib.sha256(ascii([table.durations.identity for table in view.tables]).encode())
    for value in view.each(read):
        digest.update(ascii(_in_full(value)).encode())
    return digest.hexdigest()


def _in_full(value: Any) -> Any:
    """Return `value` in a form whose repr omits nothing. The repr of a clip or of a large array does omit things."""
    if isinstance(value, Clip):
        return value.identity()
    if isinstance(value, list | tuple):
        return list(map(_in_full, value))
    if isinstance(value, dict):
        return {key: _in_full(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
