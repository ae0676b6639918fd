"""Sizes of rows other than their durations, such as counts of tokens, each kept under what it was found from."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from wavefeed.audio.clip import Clip, identity_of
from wavefeed.corpus.column_digest import digest_of_columns
from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.mapper import Mapper
from wavefeed.corpus.measure import Floats, Measure
from wavefeed.corpus.row import Row, conversation_of, mentioned_clip
from wavefeed.corpus.view import View
from wavefeed.errors import Error
from wavefeed.faults import Fault, Faults
from wavefeed.manifests import conversations

_Value = TypeVar("_Value")
_SPOT_CHECKS = 8


def sizes_of(
    view: View,
    read: Callable[[Row], _Value],
    size: Callable[[_Value], float],
    key: object,
    columns: Sequence[str] | None = None,
) -> Floats:
    """`size(read(row))` for each row. `key` must stand for what both functions do, and be JSON-safe.

    The sizes are kept under the view's content or, where a function computes a column, under a hash of all that `read`
    gives. That is much quicker if `columns` names all that it reads. A few fresh sizes go into the name too, for
    whatever `key` cannot see of the functions.
    """
    if read is Row.text:
        columns = ["text"]
    function = partial(_checked_size, read, size)
    spots = view.numbers()[:: max(1, len(view) // _SPOT_CHECKS)]
    fresh = Mapper(function, view.numbered, keep_faults=True).here(spots)
    content = view.content() or (columns and digest_of_columns(view, columns)) or _digest(view, read)
    name = [content, [None if isinstance(own, Fault) else own for own in fresh], key]
    return _measured(view, function, name, "Measuring rows", threads=False)


def sizes_of_files(view: View, read: Callable[[Row], _Value], size: Callable[[_Value], float], key: object) -> Floats:
    """The same where `read` gives a location or a clip, and `size` looks into its file. Slow files are read in threads.

    The sizes are kept under the locations, so no file is opened again.
    """
    function = partial(_checked_size, read, size)
    return _measured(view, function, [_digest(view, read), key], "Measuring files", threads=True)


def clip_durations(view: View, clip_of: Callable[[Row], Clip]) -> Floats:
    """The duration of some clip of each row."""
    return sizes_of_files(view, clip_of, lambda clip: clip.duration, "seconds")


def conversation_seconds(view: View) -> Floats:
    """The seconds of each row's first clip, its second and so on, shaped (clips, rows). 0 stands for no more.

    A row without a conversation has its own audio as its one clip.
    """
    if not any(conversations.may_be_among(table.names) for table in view.tables):
        return view.durations()[None]
    counts = sizes_of(view, _clips_in_conversation, float, "clips", conversations.COLUMNS).astype(np.int64)
    alone = counts < 0
    seconds = np.zeros((counts.max(initial=1), len(view)))
    seconds[0, alone] = view.where(alone).durations()
    for place in range(len(seconds)):
        present = view.where(counts > place)
        # The columns that locate clips are stored, and the file's name changes with them and with their roots.
        content = digest_of_columns(present, [*conversations.COLUMNS, "start", "channel"])
        clip_of = partial(_clip_in_conversation, place)
        function = partial(_checked_size, clip_of, lambda clip: clip.duration)
        name = [content or _digest(present, clip_of), "seconds", place]
        seconds[place, counts > place] = _measured(present, function, name, "Measuring files", threads=True)
    return seconds


def _clips_in_conversation(row: Row) -> int:
    """How many clips the row's conversation has, or -1 if it has no conversation."""
    conversation = conversation_of(row)
    return -1 if conversation is None else len(conversation.mentions)


def _clip_in_conversation(place: int, row: Row) -> Clip:
    conversation = conversation_of(row)
    assert conversation
    return mentioned_clip(row, conversation.mentions[place])


def _measured(view: View, function: Callable[[Row], float], name: object, label: str, *, threads: bool) -> Floats:
    measure = Measure(view.cache_file(".npy", name), len(view))
    mapper = Mapper(function, view.unselected().numbered, view.thorough, threads)

    def find(places: Numbers) -> Any:
        return mapper.spread(view.numbers(places), label, view.engine)

    if faults := measure.fill(np.arange(len(view)), find):
        numbers = view.numbers()
        raise Faults({int(numbers[place]): fault for place, fault in faults.items()})
    return np.array(measure.known())


def _checked_size(read: Callable[[Row], _Value], size: Callable[[_Value], float], row: Row) -> float:
    found = size(read(row))
    if not isinstance(found, int | Real) or not math.isfinite(found):
        raise Error(f"its measure must be a finite number, not {found!r}.")
    return float(found)


def _digest(view: View, read: Callable[[Row], Any]) -> str:
    digest = hashlib.sha256()
    for value in view.each(read):
        digest.update(ascii(_in_full(value)).encode())
    return digest.hexdigest()


def _in_full(value: Any) -> Any:
    """`value` in a form whose repr leaves nothing out, as that of a clip or of a large array does."""
    if isinstance(value, str):
        return value
    if isinstance(value, Clip):
        return identity_of(value)
    if isinstance(value, list | tuple):
        return list(map(_in_full, value))
    if isinstance(value, dict):
        return {key: _in_full(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
