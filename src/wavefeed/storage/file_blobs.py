"""Blobs of a file, a byte range or a command's output: every kind of location except a Parquet cell.

A cell is read from a file that is opened here, so `cells.py` builds on this module, and `files.py` builds on both.
"""

import io
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from unicodedata import normalize

from wavefeed.errors import Error, RunError, is_run_error
from wavefeed.storage.access import Access, Location, located
from wavefeed.storage.addresses import Address, is_command, parse, protocol_of, shown
from wavefeed.storage.blobs import Blob, FileBlob, MemoryBlob, RemoteBlob
from wavefeed.storage.commands import output_of
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.remote import Remote
from wavefeed.storage.slow_disks import KeptBlob, disk_waits
from wavefeed.storage.versions import Changed, LocalVersion

fetched_ahead: ContextVar[Callable[[Location], Blob | None] | None] = ContextVar("fetched_ahead", default=None)
"""A function that returns a location's blob if it has been prefetched. It is tried before a file is opened."""


def is_slow(location: str) -> bool:
    """Return whether `location` is worth prefetching even if the local disk is fast."""
    return bool(protocol_of(location) or "#cell=" in location) and not is_command(location)


def already_fetched(location: Location) -> Blob | None:
    """Return the prefetched blob for a location, or None."""
    lookup = fetched_ahead.get()
    return lookup(location) if lookup else None


def open_file(location: str, *, whole: bool = False, ahead: bool = True) -> Blob:
    """Open any location except a Parquet cell. `whole` and `ahead` are as for `files.open_blob`."""
    name = shown(location)
    if is_command(location):
        return MemoryBlob(name, output_of(located(location)))
    if is_slow(location):
        location = located(location)
    if isinstance(location, Location) and (fetched := already_fetched(location)):
        return fetched
    address = parse(location)
    if protocol_of(address.file):
        return _remote(name, address, Remote(address.file, located(location).access), whole=whole, ahead=ahead)
    blob = _local(name, address, location)
    blob.on_close = disk_waits.add
    return blob


def open_to_read_ahead(location: str) -> KeptBlob:
    """Open a local file, or a range of its bytes, as a blob that keeps what is read."""
    address = parse(location)
    file = _local(shown(location), address, location)
    identity = file.identity()

    def open_again() -> Blob:
        again = _local(file.name, address, location)
        if again.identity() != identity:
            again.close()
            raise Changed(address.file)
        return again

    return KeptBlob(file, open_again)


def _local(name: str, address: Address, location: str) -> FileBlob:
    began = time.perf_counter()
    try:
        file = _opened(address.file)
    except FileNotFoundError:
        raise Error(f"{address.file} does not exist. {_fix_for_missing(location)}", kind="missing_audio") from None
    except (OSError, ValueError) as error:
        error_type = RunError if is_run_error(error) else Error
        raise error_type(f"{name} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    try:
        stat = os.fstat(file.fileno())
        if isinstance(location, Location):
            _check_unchanged(address.file, stat, location.access, pin=address.start is not None)
        size = _size_from(name, address, stat.st_size)
    except Error:
        file.close()
        raise
    blob = FileBlob(name, file, address.start or 0, size)
    blob.path = str(address.file) if address.start is None else None
    blob.open_ended = address.open_ended
    blob.waited = time.perf_counter() - began
    return blob


def _opened(path: str) -> io.FileIO:
    """Open a local file.

    If it is missing, try its name with a space at either end, which a CSV loses, and in the other Unicode form.
    """
    try:
        return io.FileIO(path)
    except FileNotFoundError:
        folder, name = os.path.split(path)
        spellings = {os.path.join(folder, f" {name}"), f"{path} ", normalize("NFC", path), normalize("NFD", path)}
        found = list(filter(os.path.isfile, spellings))
        if len(found) != 1:
            raise
        return io.FileIO(found[0])


def _check_unchanged(file: str, stat: os.stat_result, access: Access, *, pin: bool) -> None:
    """Raise `Changed` if a local file differs from its indexed version.

    With `pin`, a file that has no indexed version is compared with the first version that this process saw.
    """
    pinned = access.versions.get(file)
    if pinned is None and pin and access.edition:
        pinned = access.known.setdefault(("version", file), LocalVersion.of(stat))
    if isinstance(pinned, LocalVersion) and pinned.differs_from(LocalVersion.of(stat)):
        raise Changed(file)


def _fix_for_missing(location: str) -> str:
    """Return the advice for a missing file. `root=` helps only if the manifest gave a relative path."""
    location = located(location)
    if is_in_cache(location):
        return "It was a copy in the cache, which has been cleared. Open the rows again."
    if location.root is None:
        return "Correct the path."
    if location.root:
        return f"Correct the path. If it is relative to another folder than {location.root}, give that folder as root=."
    column = location.column or "audio"
    return (
        "Correct the path, which is absolute. If the files have moved, use "
        f"corpus.with_columns({column}=lambda row: row[{column!r}].replace(OLD, NEW))."
    )


def _remote(name: str, address: Address, remote: Remote, *, whole: bool, ahead: bool) -> Blob:
    if whole and address.start is None:
        return MemoryBlob(name, remote.read())
    remote.pin()
    size = _size_from(name, address, remote.size()) if address.size is None else address.size
    blob = RemoteBlob(name, remote, address.start or 0, size, ahead=ahead)
    blob.open_ended = address.open_ended
    if whole and not blob.open_ended:
        return MemoryBlob(name, blob.read(0, size))
    return blob


def _size_from(name: str, address: Address, file_size: int) -> int:
    """Return the size of the part that `address` names, in a file of `file_size` bytes."""
    min_size = 1 if address.size is None else address.size
    if address.start is not None and address.start + min_size > file_size:
        raise Error(
            f"{name}: the offset is past the end of the file. Copy the file again, or correct the offset.",
            kind="cut_audio",
        )
    if address.size is not None:
        return address.size
    return file_size - (address.start or 0)
