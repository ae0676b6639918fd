"""ASF, which holds WMA: the sizes that show a cut, and the mark that shows a join."""

from wavefeed.audio.decoders.decoder import cut_short
from wavefeed.audio.decoders.pyav.outline import Spans, files_by_mark
from wavefeed.storage.blobs import Blob, BlobPart

ASF_MARK = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")

_OBJECT_FIELDS_BYTES = 24  # a name of 16 bytes, and a size


def asf_files(blob: Blob) -> Spans:
    spans = files_by_mark(blob, ASF_MARK)
    for start, size in spans:
        file = BlobPart(blob, start, size)
        header_size = _object_size(file, 0)
        if header_size + _OBJECT_FIELDS_BYTES > size or header_size + _object_size(file, header_size) > size:
            raise cut_short(blob, "it ends before its last packet")
    return spans


def _object_size(file: Blob, offset: int) -> int:
    return int.from_bytes(file.read(offset, _OBJECT_FIELDS_BYTES)[16:], "little")
