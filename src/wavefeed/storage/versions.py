"""File versions, which ensure that indexed offsets are never applied to a file that has changed."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from wavefeed.errors import RunError

_TAGS = ("ETag", "etag", "Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created", "blob_id")
_HDFS_TAGS = ("modificationTime",)


class Changed(RunError):
    """A file has changed since the corpus was opened."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has changed since the corpus was opened, so the indexed positions of its rows are out of date. "
            "Restore the old file, or open the corpus again."
        )


class LocalVersion(NamedTuple):
    size: int
    mtime_ns: int
    inode: int
    ctime_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "LocalVersion":
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns)

    def differs_from(self, other: "LocalVersion") -> bool:
        """Return whether the file has changed.

        Moving another file into place changes both the inode and the ctime. Only one of them changes with chmod, or
        under FUSE.
        """
        is_another_file = self.inode != other.inode and self.ctime_ns != other.ctime_ns
        return self.size != other.size or self.mtime_ns != other.mtime_ns or is_another_file


class RemoteVersion(NamedTuple):
    size: int | None
    tag: str | None
    """An ETag, a time, or any other value from the store that changes with the content."""

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "RemoteVersion":
        tag = next((str(facts[key]) for key in (*_TAGS, *_HDFS_TAGS) if facts.get(key)), None)
        return cls(facts.get("size"), tag)

    def differs_from(self, other: "RemoteVersion") -> bool:
        """Compare the fields that both versions have. A listing may give an ETag without its quotes."""
        other_size = None not in (self.size, other.size) and self.size != other.size
        return other_size or bool(self.tag and other.tag and self.tag.strip('"') != other.tag.strip('"'))

    @property
    def text(self) -> str | None:
        """The version as a string, for cache keys. None if only the size is known."""
        return self.tag and f"{self.size} {self.tag}"


Version = LocalVersion | RemoteVersion
