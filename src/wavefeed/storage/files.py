"""Opening the location that a row names."""

from wavefeed.storage.access import Location, located
from wavefeed.storage.addresses import is_command, parse, shown
from wavefeed.storage.blobs import Blob, MemoryBlob
from wavefeed.storage.file_blobs import already_fetched, fetched_ahead, is_slow, open_file, open_to_read_ahead

__all__ = ["fetched_ahead", "is_slow", "open_blob", "open_to_read_ahead"]


def open_blob(location: str, *, whole: bool = False, ahead: bool = True) -> Blob:
    """Open any location as a blob.

    With `whole`, remote bytes are fetched in one request. With `ahead=False`, only the requested bytes are fetched.
    """
    if "#cell=" in location and not is_command(location):
        address = parse(location)
        if address.cell:
            return _open_cell(located(location), address.file, address.cell)
    return open_file(location, whole=whole, ahead=ahead)


def _open_cell(location: Location, file: str, cell: tuple[int, int, str]) -> Blob:
    fetched = already_fetched(location)
    if fetched:
        return fetched
    from wavefeed.storage.cells import cell_bytes  # imported late, so that pyarrow.parquet loads only if needed

    return MemoryBlob(shown(location), cell_bytes(Location(file, location.access), *cell))
