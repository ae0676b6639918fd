"""The key of each row's group in its shard. A stream orders the rows by this key.

A group's key is the smallest key of its rows. `save` and `pack` store it, so that it stays the same when rows are
removed.
"""

import numpy as np
import pyarrow as pa

from wavefeed.manifests.chunk import GROUP
from wavefeed.tables.column import Column, Numbers
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

GROUP_KEY = "wavefeed:group_key"


def group_keys(table: Table) -> Column:
    """Return the stored group keys, or else compute them. A row that is not in a shard has no group key."""
    return table.column(GROUP_KEY) if GROUP_KEY in table.fields or GROUP not in table.fields else _MinKeys(table)


class _MinKeys(Column):
    def __init__(self, table: Table) -> None:
        self._table = table
        self._min_keys = np.full(len(table.origin.summary.group_bytes) + 1, 2**32)  # the last is for group -1
        for block in View([table]).blocks():
            np.minimum.at(self._min_keys, table.groups(block.numbers()), block.keys().astype(np.int64))

    def at(self, number: int) -> int | None:
        key: int | None = self.values(np.array([number]))[0].as_py()
        return key

    def values(self, numbers: Numbers) -> pa.Array:
        groups = self._table.groups(numbers)
        return pa.array(self._min_keys[groups], mask=groups < 0)
