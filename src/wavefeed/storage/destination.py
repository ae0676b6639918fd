"""An output folder, local or remote. Each file is written atomically."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from wavefeed.errors import SettingError
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import is_web, joined, protocol_of, shown
from wavefeed.storage.cache import cache_folder, key_of, replacing
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, files_under, path_of
from wavefeed.storage.readers import EVERYONE
from wavefeed.storage.remote import Missing, Remote


class Destination:
    """An output folder, whose files are named by their paths within it."""

    def __init__(self, folder: str | os.PathLike[str], access: Access) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or is_web(os.fspath(folder)):
            raise SettingError(
                "the output must be a folder's path, or its URL in a writable store. An HTTP URL is not writable."
            )
        path = path_of(os.fspath(folder).removeprefix("file://"), access)
        self.address = address_of(path)
        self.access = access.for_addresses([self.address])
        self.readers = EVERYONE
        """Who may read the files that are written from now on, if the folder is local."""
        self.local = not protocol_of(self.address)
        if self.local and os.path.exists(self.address) and not os.path.isdir(self.address):
            raise SettingError(f"{self} is a file. Give a folder for the output.")

    def __str__(self) -> str:
        return shown(self.address)

    def path(self, name: str) -> AnyPath:
        return path_of(self.location(name), self.access)

    def location(self, name: str) -> Location:
        return Location(joined(self.address, name), self.access)

    def sizes(self) -> dict[str, int | None]:
        """Return the size of each file in the folder, by name."""
        try:
            return {name: _size(path) for name, path in files_under(path_of(self.address, self.access)).items()}
        except Missing:
            return {}

    def size(self, name: str) -> int | None:
        """Return a file's size in bytes, or None if it does not exist."""
        return _size(self.path(name))

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Open a file for writing. It appears under `name` when the block ends."""
        path = self.path(name)
        if isinstance(path, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, readers=self.readers) as file:
                yield file
            return
        with tempfile.NamedTemporaryFile(prefix="wavefeed-") as staged:
            yield staged  # type: ignore[misc]
            staged.flush()
            Remote(path.url, self.access).write(staged.name)

    def write(self, name: str, data: bytes) -> None:
        with self.writing(name) as file:
            file.write(data)

    def remove(self, name: str) -> None:
        path = self.path(name)
        if isinstance(path, Path):
            path.unlink(missing_ok=True)
        else:
            Remote(path.url, self.access).remove()

    def lock(self) -> FileLock:
        """Return a lock against other jobs. For a remote folder, it excludes only the jobs on this machine."""
        folder = Path(self.address) if self.local else cache_folder() / key_of("output", self.address)
        folder.mkdir(parents=True, exist_ok=True)
        self.readers.restrict(folder)
        return FileLock(folder / ".lock")


def _size(path: AnyPath) -> int | None:
    if isinstance(path, RemotePath):
        return path.facts.get("size") if path.facts else None
    return path.stat().st_size if path.is_file() else None
