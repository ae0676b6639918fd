"""Values that wait on disk, so that a job's memory does not grow with its corpus."""

import json
import os
import tempfile
from typing import Any

from wavefeed.manifests.json_values import plain
from wavefeed.storage.cache import cache_folder


class Spool:
    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file, self._size, self._at_end = tempfile.TemporaryFile(dir=cache_folder()), 0, True  # noqa: SIM115

    def add(self, value: object) -> int:
        """Gives the offset by which to get it back."""
        line, offset = json.dumps(value, default=plain).encode() + b"\n", self._size
        if not self._at_end:
            self._file.seek(0, os.SEEK_END)
        self._size, self._at_end = offset + self._file.write(line), True
        return offset

    def __getitem__(self, offset: int) -> Any:
        self._at_end = False
        self._file.seek(offset)
        return json.loads(self._file.readline())

    def close(self) -> None:
        self._file.close()
