"""Files of columns that are derived from a table, and are made once for all processes."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import ArrowFile, Numbers
from wavefeed.corpus.row import stated
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.index.column_file import write_columns
from wavefeed.storage.cache import is_another_users, made_once

_VERSION = 1  # part of each file's name: raise it whenever the same call would give other stretches

Batch = dict[str, pa.Array]
Notes = Counter[str]
"""Counts that are kept with a file, such as those of what it leaves out."""


def cached_columns(table: Table, key: object, batches: Callable[[Notes], Iterable[Batch]]) -> ArrowFile:
    """The file of `batches`. `key` must stand for all that shapes them, apart from the rows' audio and times."""
    path = table.cache_file(".columns", _VERSION, key)
    if is_another_users(path):
        path = table.cache_file(".columns", _VERSION, key, os.getuid())
    notes = Notes()
    return ArrowFile(made_once(path, lambda out: write_columns(out, batches(notes), notes), private=True))


def digest_of(table: Table, columns: Iterable[str], numbers: Numbers) -> str:
    """Stands for these rows, and for their values in those of `columns` that the table has."""
    digest = hashlib.sha256(np.ascontiguousarray(numbers, "<i8").data)
    for column in columns:
        if column not in table.values:
            continue
        identity = table.values[column].identity or table.content
        values = [identity] if identity else View([table], numbers).each(partial(stated, column=column))
        for value in values:
            digest.update(ascii((column, value)).encode())
    return digest.hexdigest()
