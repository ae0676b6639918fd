"""Sizes of rows other than their durations, such as token counts. Each is cached under a hash of its inputs."""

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
from wavefeed.manifests import conversations
from wavefeed.problems import BadRows, Problem
from wavefeed.tables.column import Numbers
from wavefeed.tables.mapper import Mapper
from wavefeed.tables.measure import Measure, Measurements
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
) -> Measurements:
    """Return `size(read(row))` for each row. `key` must identify what both functions do, and be JSON-safe.

    The sizes are cached under the view's content or, if a function computes a column, under a hash of all results of
    `read`. That hash is much faster if `columns` names every column that `read` reads. The sizes of a few rows are
    computed again and added to the cache key, to catch changes to the functions that `key` misses.
    """
    function = partial(_checked_size, read, size)
    spots = view.numbers()[:: max(1, len(view) // _SPOT_CHECKS)]
    fresh = Mapper(function, view.numbered, keep_problems=True).in_this_thread(spots)
    content = view.content() or _digest_of_inputs(view, read, ["text"] if read is Row.text else columns)
    name = [content, [None if isinstance(result, Problem) else result for result in fresh], key]
    return _measured(view, function, name, "Measuring rows", threads=False)


def sizes_of_files(
    view: View,
    read: Callable[[Row], _Value],
    size: Callable[[_Value], float],
    key: object,
    columns: Sequence[str] | None = None,
) -> Measurements:
    """Return sizes like `sizes_of`, for a `size` that opens the file that `read` returns. Slow files use threads."""
    function = partial(_checked_size, read, size)
    return _measured(view, function, [_digest_of_inputs(view, read, columns), key], "Measuring files", threads=True)


def clip_durations(view: View, clip_of: Callable[[Row], Clip]) -> Measurements:
    """Return the duration of the clip that `clip_of` returns for each row."""
    return sizes_of_files(view, clip_of, lambda clip: clip.duration, "seconds")


def conversation_seconds(view: View) -> Measurements:
    """Return the duration of every clip of every row, shaped (clips, rows). It is 0 where a row has fewer clips.

    A row without a conversation has its audio as its only clip.
    """
    if not any(conversations.may_hold_conversation(table.names) for table in view.tables):
        return view.durations()[None]
    counts = sizes_of(view, _clips_in_conversation, float, "clips", conversations.COLUMNS).astype(np.int64)
    has_no_conversation = counts < 0
    seconds = np.zeros((counts.max(initial=1), len(view)))
    seconds[0, has_no_conversation] = view.where(has_no_conversation).durations()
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


def _measured(view: View, function: Callable[[Row], float], name: object, label: str, *, threads: bool) -> Measurements:
    measure = Measure(view.cache_path(".npy", None, name), len(view))
    mapper = Mapper(function, view.unselected().numbered, view.collects_problems, threads)

    def find(positions: Numbers) -> Any:
        return mapper.in_parallel(view.numbers(positions), label, view.engine)

    if problems := measure.fill(np.arange(len(view)), find):
        numbers = view.numbers()
        raise BadRows({int(numbers[position]): problem for position, problem in problems.items()})
    return np.array(measure.known())


def _checked_size(read: Callable[[Row], _Value], size: Callable[[_Value], float], row: Row) -> float:
    result = size(read(row))
    if not isinstance(result, int | Real) or not math.isfinite(result):
        raise Error(f"its measure must be a finite number, not {result!r}.")
    return float(result)


def _digest_of_inputs(view: View, read: Callable[[Row], Any], columns: Sequence[str] | None) -> str:
    """Return a hash of everything that `read` returns for the view's rows."""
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
