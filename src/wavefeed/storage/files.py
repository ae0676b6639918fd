"""Opening the place that a row names."""

import io
import os
from collections.abc import Callable
from contextvars import ContextVar

from wavefeed.errors import Error
from wavefeed.storage.access import Location, located
from wavefeed.storage.addresses import Address, is_command, parse, protocol_of, shown
from wavefeed.storage.blobs import Blob, FileBlob, MemoryBlob, RemoteBlob
from wavefeed.storage.commands import output_of
from wavefeed.storage.remote import Remote

fetched_ahead: ContextVar[Callable[[Location], Blob | None] | None] = ContextVar("fetched_ahead", default=None)
"""Asked first for each slow location."""


def is_slow(location: str) -> bool:
    """Whether `location` is worth fetching before it is needed."""
    return bool(protocol_of(location) or "#cell=" in location) and not is_command(location)


def open_blob(location: str, *, whole: bool = False, ahead: bool = True) -> Blob:
    """With `whole`, remote bytes come in one request. Without `ahead`, none come that are not asked for."""
    name = shown(location)
    if is_command(location):
        return MemoryBlob(name, output_of(located(location)))
    if not is_slow(location):
        return _local(name, parse(location))
    location = located(location)
    if (early := fetched_ahead.get()) and (blob := early(location)):
        return blob
    address = parse(location)
    if address.cell:
        from wavefeed.storage.cells import cell_bytes

        return MemoryBlob(name, cell_bytes(Location(address.file, location.access), *address.cell))
    if not protocol_of(address.file):
        return _local(name, address)
    remote, start = Remote(address.file, location.access), address.start or 0
    if whole and address.start is None:
        return MemoryBlob(name, remote.read())
    size = _size_from(name, address, remote.size()) if address.size is None else address.size
    blob = RemoteBlob(name, remote, start, size, ahead=ahead)
    blob.open_ended = address.start is not None and address.size is None
    return MemoryBlob(name, blob.read(0, size)) if whole and not blob.open_ended else blob


def _local(name: str, address: Address) -> Blob:
    try:
        file = io.FileIO(address.file)
    except FileNotFoundError:
        raise Error(
            f"{address.file} does not exist. Correct the path, or give its folder as root=.", kind="missing_audio"
        ) from None
    except (OSError, ValueError) as error:
        raise Error(f"{name} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    try:
        blob = FileBlob(name, file, address.start or 0, _size_from(name, address, os.fstat(file.fileno()).st_size))
    except Error:
        file.close()
        raise
    blob.path = str(address.file) if address.start is None else None
    blob.open_ended = address.start is not None and address.size is None
    return blob


def _size_from(name: str, address: Address, file_size: int) -> int:
    if address.start is not None and address.start + (1 if address.size is None else address.size) > file_size:
        raise Error(
            f"{name}: the offset is past the end of the file. Copy it again, or correct the offset.", kind="cut_audio"
        )
    return file_size - (address.start or 0) if address.size is None else address.size
