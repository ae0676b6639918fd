"""Spools: values kept in temporary files, so that a job's memory does not grow with its corpus."""

import json
import os
import tempfile
from typing import Any

from wavefeed.manifests.json_values import json_default
from wavefeed.storage.cache import cache_folder
from wavefeed.tables.detached import Detached


class Spool:
    """JSON values in a temporary file."""

    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        self._size = 0
        self._at_end = True

    def add(self, value: object) -> int:
        """Store `value`, and return the offset for reading it back."""
        offset = self._size
        if not self._at_end:
            self._file.seek(0, os.SEEK_END)
        self._size += self._file.write(json.dumps(value, default=json_default).encode() + b"\n")
        self._at_end = True
        return offset

    def __getitem__(self, offset: int) -> Any:
        self._at_end = False
        self._file.seek(offset)
        return json.loads(self._file.readline())

    def close(self) -> None:
        self._file.close()


class RowSpool:
    """Rows in a spool. Objects that many rows share stay in memory, and the spool holds their numbers."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._shared: list[Any] = []
        self._numbers: dict[object, int] = {}

    def add(self, row: Detached) -> int:
        """Store `row`, and return the offset for reading it back."""
        roots = {column: self._number(root) for column, root in row.roots.items()}
        return self._spool.add([self._number(row.outline), row.position, roots, row.cells])

    def __getitem__(self, offset: int) -> Detached:
        outline, position, roots, cells = self._spool[offset]
        roots = {column: self._shared[number] for column, number in roots.items()}
        return Detached(self._shared[outline], position, roots, cells)

    def close(self) -> None:
        self._spool.close()

    def _number(self, shared: object) -> int:
        if shared not in self._numbers:
            self._numbers[shared] = len(self._shared)
            self._shared.append(shared)
        return self._numbers[shared]
