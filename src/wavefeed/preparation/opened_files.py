"""The files that a user's function reads, so that its results are computed again when one of them changes.

An audit hook reports each file that Python opens. Files that a library opens in native code are not seen.
"""

import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from wavefeed.storage.cache import cache_folder

Stamps = dict[str, list[int]]
"""The size and the modification time of each file, by path."""
_MAX_SHARED_FILES = 1000
_CODE_SUFFIXES = (".py", ".pyc", ".so")
_watcher = ContextVar["OpenedFiles | None"]("watcher", default=None)


class OpenedFiles:
    """The files that one worker's function has read.

    A file that is named after a row counts for that row only. Any other file counts for all later rows too, because the
    function may have kept its content.
    """

    def __init__(self, *, is_on: bool = False) -> None:
        self.is_on = is_on
        self.shared: Stamps = {}
        self._read: Stamps = {}
        self._written: set[str] = set()
        installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
        self._ignored = (
            "/proc/",
            "/sys/",
            "/dev/",
            "/etc/",
            *(f"{folder}/" for folder in (*installed, cache_folder())),
        )

    @contextmanager
    def watching(self, row_names: Sequence[str]) -> Iterator[Stamps]:
        """Record the files that a block reads for one row. Afterwards, the yielded dict holds that row's own files."""
        row_files: Stamps = {}
        if not self.is_on:
            yield row_files
            return
        _add_hook()
        token = _watcher.set(self)
        try:
            yield row_files
        finally:
            _watcher.reset(token)
            for path, stamp in self._read.items():
                is_shared = (
                    os.path.basename(path).rpartition(".")[0] not in row_names and len(self.shared) < _MAX_SHARED_FILES
                )
                (self.shared if is_shared else row_files).setdefault(path, stamp)
            for path in self._written:
                self.shared.pop(path, None)
                row_files.pop(path, None)
            self._read.clear()
            self._written.clear()

    def note(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif not path.startswith(self._ignored) and not path.endswith(_CODE_SUFFIXES) and os.path.isfile(path):
            self._read.setdefault(path, _stamp(path))


def are_unchanged(stamps: Mapping[str, list[int]]) -> bool:
    return all(_stamp(path) == stamp for path, stamp in stamps.items())


def visible_here(stamps: Stamps) -> Stamps:
    """Return the stamps of the files that exist here. A worker's files may be temporary, or on another machine."""
    return {path: stamp for path, stamp in stamps.items() if os.path.exists(path)}


def _stamp(path: str) -> list[int]:
    with suppress(OSError):
        found = os.stat(path)
        return [found.st_size, found.st_mtime_ns]
    return []


@cache
def _add_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (watcher := _watcher.get()) and isinstance(arguments[0], str | bytes | os.PathLike):
            is_from_wavefeed = sys._getframe(1).f_globals.get("__name__", "").startswith("wavefeed.")
            if not is_from_wavefeed:
                watcher.note(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])

    sys.addaudithook(hook)
