"""Listing a tar's members. None is ever extracted: a row holds the offset and size of its audio."""

import tarfile
from collections.abc import Callable
from typing import NamedTuple

from wavefeed.errors import Error
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import bytes_in
from wavefeed.storage.blobs import BlobFile
from wavefeed.storage.files import open_blob

_PACKED = (b"\x1f\x8b", b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd")


class Member(NamedTuple):
    name: str
    location: str
    content: bytes | None


def members_of(shard: Location, is_small: Callable[[str], bool]) -> tuple[list[Member], int]:
    """The files, with the content of those whose names pass `is_small`, and a count of links and the like."""
    members, others, by_name = list[Member](), 0, dict[str, tarfile.TarInfo]()
    with open_blob(shard) as blob:
        if blob.read(0, 8).startswith(_PACKED):
            raise Error(f"{blob.name} is compressed, so its members cannot be read one by one. Decompress it.")
        try:
            with tarfile.open(fileobj=BlobFile(blob), mode="r:", encoding="utf-8", errors="replace") as tar:
                for entry in tar:
                    info = by_name[entry.name] = by_name.get(entry.linkname, entry) if entry.islnk() else entry
                    if info.size < 0 or info.offset_data + info.size > blob.size:
                        raise tarfile.ReadError(f"it ends within {info.name!r}")
                    if not info.isreg() or info.issparse():
                        others += not info.isdir()
                    elif not entry.name.rpartition("/")[2].startswith("."):
                        wanted = is_small(entry.name) and info.size <= LINE_CHARACTERS
                        content = blob.read(info.offset_data, info.size) if wanted else None
                        location = bytes_in(shard, info.offset_data, info.size)
                        members.append(Member(entry.name.removeprefix("./"), location, content))
                # tarfile takes damage for the end, and stops at the end of the first of several joined tars.
                rest = blob.read(tar.offset, 1 << 16)
                if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
                    raise tarfile.ReadError(f"no member and no end mark is at byte {tar.offset:,}")
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise Error(f"{blob.name} is damaged, cut short or not a tar: {error}. Copy it again.") from None
    return members, others
