"""What tells one version of a file from another, so that offsets are never applied to other bytes than were indexed."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from wavefeed.errors import RunError

_TAGS = ("ETag", "etag", "Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created", "blob_id")
_TAGS_OF_HDFS = ("modificationTime",)


class Changed(RunError):
    """A file is no longer the one that a corpus was opened with."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has changed since the corpus was opened, so its rows no longer lie where they did. "
            "Put the old file back, or open the corpus again."
        )


class LocalVersion(NamedTuple):
    size: int
    modified: int
    inode: int
    touched: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "LocalVersion":
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns)

    def differs_from(self, other: "LocalVersion") -> bool:
        """A file that is moved into place changes both of the last two. One alone changes with chmod, or under FUSE."""
        is_another_file = self.inode != other.inode and self.touched != other.touched
        return self.size != other.size or self.modified != other.modified or is_another_file


class RemoteVersion(NamedTuple):
    size: int | None
    tag: str | None
    """An ETag or a time, or whatever else a store says that changes with the content."""

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "RemoteVersion":
        tag = next((str(facts[key]) for key in (*_TAGS, *_TAGS_OF_HDFS) if facts.get(key)), None)
        return cls(facts.get("size"), tag)

    def differs_from(self, other: "RemoteVersion") -> bool:
        """It goes by what both know. A listing may give an ETag without its quotes."""
        other_size = None not in (self.size, other.size) and self.size != other.size
        return other_size or bool(self.tag and other.tag and self.tag.strip('"') != other.tag.strip('"'))

    @property
    def text(self) -> str | None:
        """For the name of a cache's file. None if the size is all that is known."""
        return self.tag and f"{self.size} {self.tag}"


Version = LocalVersion | RemoteVersion
