"""Listing the members of a tar. No member is extracted: a row holds the offset and the size of its audio."""

import shlex
import tarfile
from collections.abc import Callable
from typing import NamedTuple

from wavefeed.errors import Error
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import AUDIO_SUFFIXES, bytes_in
from wavefeed.storage.blobs import Blob, BlobFile
from wavefeed.storage.files import open_blob

COMPRESSED_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd"}  # by first bytes
_CHECKED_END_BYTES = 1 << 16


class Member(NamedTuple):
    """A file in a tar."""

    name: str
    location: str
    content: bytes | None
    """The file's bytes, if they were requested and the file is small."""


def compressed_error(name: object, pattern: str) -> Error:
    """Return the error for a compressed tar. `pattern` matches all such tars, and is shown in the suggested command."""
    return Error(
        f"{name} is compressed, so its members cannot be read one by one. Convert it to shards, and open those: "
        f"wavefeed pack {shlex.quote(pattern)} OUT"
    )


def members_of(
    shard: Location, is_small: Callable[[str, int], bool] = lambda name, size: False
) -> tuple[list[Member], list[str]]:
    """Return a shard's files, and the names of the links that stand in place of audio files.

    A file's content is read if `is_small(name, size)` is true.
    """
    with open_blob(shard) as blob:
        if blob.read(0, 8).startswith(tuple(COMPRESSIONS)):
            raise compressed_error(blob.name, blob.name)
        try:
            with tarfile.open(fileobj=BlobFile(blob), mode="r:", encoding="utf-8", errors="replace") as tar:
                listing = _list_members(shard, blob, tar, is_small)
                _check_end_mark(blob, tar.offset)
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise Error(f"{blob.name} is damaged, truncated or not a tar: {error}. Copy it again.") from None
    return listing


def _list_members(
    shard: Location, blob: Blob, tar: tarfile.TarFile, is_small: Callable[[str, int], bool]
) -> tuple[list[Member], list[str]]:
    members = []
    links = []
    targets: dict[str, tarfile.TarInfo] = {}  # for each name, the entry that holds its bytes
    for entry in tar:
        target = targets.get(entry.linkname, entry) if entry.islnk() else entry
        targets[entry.name] = target
        if target.size < 0 or target.offset_data + target.size > blob.size:
            raise tarfile.ReadError(f"it ends within {target.name!r}")
        if not target.isreg() or target.issparse():
            if not target.isdir() and entry.name.lower().endswith(AUDIO_SUFFIXES):
                links.append(entry.name)
            continue
        is_hidden = entry.name.rpartition("/")[2].startswith(".")
        if is_hidden:
            continue
        content = None
        if is_small(entry.name, target.size) and target.size <= LINE_CHARACTERS:
            content = blob.read(target.offset_data, target.size)
        location = bytes_in(shard, target.offset_data, target.size)
        members.append(Member(entry.name.removeprefix("./"), location, content))
    return members, links


def _check_end_mark(blob: Blob, offset: int) -> None:
    """Raise an error if a tar has anything but zeros after its last member.

    tarfile mistakes damage for the end of the tar, and stops after the first of several concatenated tars.
    """
    rest = blob.read(offset, _CHECKED_END_BYTES)
    if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
        raise tarfile.ReadError(f"no member and no end mark is at byte {offset:,}")
