"""Columns of arrays that `wavefeed.prepare` made, and what is recorded about them."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.durations import Rows
from wavefeed.corpus.predicates import column_of
from wavefeed.corpus.table import Table
from wavefeed.manifests.roles import role_of

if TYPE_CHECKING:
    from wavefeed.corpus.corpus import Corpus

Facts = dict[str, Any]


def column_for(name: str) -> str:
    """Where the result of that name goes. An array called "audio" must not take the place of the audio."""
    return f"{name}_prepared" if role_of(name) else name


def length_column(column: str) -> str:
    return f"{column}_length"


FEATURES, CODES = "features", "codes"
FEATURES_LENGTH = length_column(FEATURES)


def kinds_of(corpus: "Corpus", column: str) -> list[Facts]:
    """The distinct facts about `column` in the parts of a corpus that have rows. They are empty where it has none."""
    kinds: list[Facts] = []
    for table, _, rows in corpus._stack.parts(corpus._numbers()):
        if len(rows) and (facts := table.prepared.get(column, {})) not in kinds:
            kinds.append(facts)
    return kinds


def lengths(corpus: "Corpus", column: str) -> NDArray[np.int64]:
    """The frames of each row's array, without reading it. 0 for a row that has no prepared one."""
    return corpus._by_table(partial(_lengths, column), np.int64)


def _lengths(column: str, table: Table, rows: Rows) -> NDArray[np.int64]:
    found = np.zeros(len(rows), np.int64)
    for places in table.stretches(rows) if column in table.prepared else ():
        found[places] = column_of(table, length_column(column), rows[places]).cast("int64").fill_null(0).to_numpy()
    return found
