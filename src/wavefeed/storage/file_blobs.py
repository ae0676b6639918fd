"""Blobs of a file, of a range of its bytes, or of a command's output: every location but a Parquet cell.

A cell is read from a file that is opened here, so `cells.py` builds on this module, and `files.py` on both.
"""

import io
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from unicodedata import normalize

from wavefeed.errors import Error, RunError, is_fault_of_the_run
from wavefeed.storage.access import Access, Location, located
from wavefeed.storage.addresses import Address, is_command, parse, protocol_of, shown
from wavefeed.storage.blobs import Blob, FileBlob, MemoryBlob, RemoteBlob
from wavefeed.storage.commands import output_of
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.remote import Remote
from wavefeed.storage.slow_disks import KeptBlob, disk_waits
from wavefeed.storage.versions import Changed, LocalVersion

fetched_ahead: ContextVar[Callable[[Location], Blob | None] | None] = ContextVar("fetched_ahead", default=None)
"""A function that is asked first for each location of a corpus, and gives its blob if that has been fetched."""


def is_slow(location: str) -> bool:
    """Whether `location` is worth fetching before it is needed, even beside a fast disk."""
    return bool(protocol_of(location) or "#cell=" in location) and not is_command(location)


def already_fetched(location: Location) -> Blob | None:
    """The blob that `fetched_ahead` has for a location, if any."""
    ask = fetched_ahead.get()
    return ask(location) if ask else None


def open_file(location: str, *, whole: bool = False, ahead: bool = True) -> Blob:
    """The blob at a location that is no Parquet cell. `whole` and `ahead` are as for `files.open_blob`."""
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
        raise Error(f"{address.file} does not exist. {_remedy_for_missing(location)}", kind="missing_audio") from None
    except (OSError, ValueError) as error:
        kind = RunError if is_fault_of_the_run(error) else Error
        raise kind(f"{name} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    try:
        stat = os.fstat(file.fileno())
        if isinstance(location, Location):
            refuse_changed(address.file, stat, location.access, pin=address.start is not None)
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
    """Open a file. Its name may have a space at one end, which a table loses, or another form of its accents."""
    try:
        return io.FileIO(path)
    except FileNotFoundError:
        folder, name = os.path.split(path)
        spellings = {os.path.join(folder, f" {name}"), f"{path} ", normalize("NFC", path), normalize("NFD", path)}
        found = list(filter(os.path.isfile, spellings))
        if len(found) != 1:
            raise
        return io.FileIO(found[0])


def refuse_changed(file: str, stat: os.stat_result, access: Access, *, pin: bool) -> None:
    """Refuse another version of a local file than was indexed. With `pin`, the first one seen stands in for that."""
    pinned = access.versions.get(file)
    if pinned is None and pin and access.edition:
        pinned = access.known.setdefault(("version", file), LocalVersion.of(stat))
    if isinstance(pinned, LocalVersion) and pinned.differs_from(LocalVersion.of(stat)):
        raise Changed(file)


def _remedy_for_missing(location: str) -> str:
    """`root=` helps only where a manifest gave a relative path."""
    location = located(location)
    if is_in_cache(location):
        return "It was a copy in the cache, which has been cleared. Open the rows again."
    if location.root is None:
        return "Correct the path."
    if location.root:
        return f"Correct the path. If it does not start from {location.root}, give the folder that it does as root=."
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
    """The size of the part that `address` names, in a file of `file_size` bytes."""
    least_size = 1 if address.size is None else address.size
    if address.start is not None and address.start + least_size > file_size:
        raise Error(
            f"{name}: the offset is past the end of the file. Copy it again, or correct the offset.", kind="cut_audio"
        )
    if address.size is not None:
        return address.size
    return file_size - (address.start or 0)
