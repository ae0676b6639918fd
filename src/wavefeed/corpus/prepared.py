"""Columns of arrays that `wavefeed.prepare` made, and what is recorded about them."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.columns import ABSENT, Numbers
from wavefeed.corpus.predicates import column_of
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Facts, Table
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError, warn
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import is_command, protocol_of
from wavefeed.storage.cache import key_of

FEATURES = "features"
CODES = "codes"
_USUAL_REMEDY = "Prepare the corpus again, or set that column to None in the same call."


def column_for(name: str) -> str:
    """Where the result of that name goes. An array called "audio" must not take the place of the audio."""
    return f"{name}_prepared" if role_of(name) else name


def length_column(column: str) -> str:
    """The column that holds the frames of each row's array."""
    return f"{column}_length"


def kinds_of(view: View, column: str) -> list[Facts]:
    """The distinct facts about `column` in the tables that the view has rows of. They are empty where it has none."""
    kinds: list[Facts] = []
    for part in view.parts():
        facts = part.table.prepared.get(column, {})
        if len(part.numbers) and facts not in kinds:
            kinds.append(facts)
    return kinds


def lengths(view: View, column: str) -> NDArray[np.int64]:
    """The frames of each row's array, without reading it. 0 for a row that has no prepared one."""
    return view.gathered(partial(_lengths, column), np.int64)


def refuse_outdated_column(view: View, column: str) -> None:
    """For a task that would give the audio in place of a prepared array that no longer fits it."""
    if any(column in table.outdated for table in view.tables):
        raise SettingError(
            f"the corpus's {column!r} was prepared from other audio than its rows have now. Prepare it again, or read "
            f"the audio with corpus.with_columns({column}=None)."
        )


def has_other_audio(before: Row, after: Row) -> bool:
    """Whether a change of columns has given a row another clip. To take its audio away is to give it no other."""
    if after._cell("audio") is None:
        return before._cell("audio") is None and after._cell("start") != before._cell("start")
    return before._cell("audio") is None or _sound_of(before) != _sound_of(after)


def outdated(table: Table, columns: Collection[str], remedy: str = _USUAL_REMEDY) -> Table:
    """`table` with these prepared columns emptied, as they are not of its rows' audio."""
    warn(
        f"{table.name}: the rows' audio has changed, so the prepared {', '.join(map(repr, columns))} can no longer "
        f"be used. {remedy}"
    )
    emptied = [name for column in columns for name in (column, length_column(column)) if name in table.values]
    return replace(
        table,
        values={**table.values, **dict.fromkeys(emptied, ABSENT)},
        prepared={column: facts for column, facts in table.prepared.items() if column not in columns},
        outdated=table.outdated.union(columns),
        content=table.content and key_of(table.content, emptied),
    )


def _sound_of(row: Row) -> tuple[object, ...]:
    """All that decides a row's samples. The duration of a whole file does not."""
    clip = row.clip()
    location = clip.location
    if not (protocol_of(location) or is_command(location)):
        location = os.path.normpath(location)
    seconds = None if clip.start is None else row._cell("duration")
    return str(location), clip.start, seconds, clip.channel


def _lengths(column: str, table: Table, numbers: Numbers) -> NDArray[np.int64]:
    found = np.zeros(len(numbers), np.int64)
    if column in table.prepared:
        for places in table.stretches(numbers):
            own = column_of(table, length_column(column), numbers[places])
            found[places] = own.cast("int64").fill_null(0).to_numpy()
    return found
