"""File permissions for what wavefeed writes: a copy is no more readable than its sources."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_SAMPLED_FILES = 16


class Readers(NamedTuple):
    """The permission bits that a file or a folder may have. If `group` is given, the group bits are only for it."""

    mode: int = 0o777
    group: int | None = None

    def __and__(self, other: "Readers") -> "Readers":
        groups = {self.group, other.group} - {None}
        return OWNER if len(groups) > 1 else Readers(self.mode & other.mode, next(iter(groups), None))

    def restrict(self, file: int | str | Path) -> None:
        """Remove all other permissions from a file or a folder, if this user owns it."""
        if self == EVERYONE:
            return
        with suppress(OSError):  # some file systems have no permissions
            current = os.stat(file)
            mode = self.mode
            if self.group not in (None, current.st_gid) and current.st_mode & mode & 0o070:
                try:
                    os.chown(file, -1, self.group or 0)
                except OSError:
                    mode &= OWNER.mode
            if current.st_mode & 0o777 & ~mode:
                os.chmod(file, stat.S_IMODE(current.st_mode) & (0o7000 | mode))


EVERYONE = Readers()
OWNER = Readers(0o700)


def readers_of(sources: Iterable[Path], copy: Path) -> Readers:
    """Return who can read the first few of `sources`. Folders that also contain `copy` are ignored."""
    folders_of_copy = {*Path(os.path.realpath(copy)).parents}
    readers = EVERYONE
    for source in islice(sources, _SAMPLED_FILES):
        real = Path(os.path.realpath(source))
        for path in (path for path in (real, *real.parents) if path not in folders_of_copy):
            with suppress(OSError):
                found = path.stat()
                needed = stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else stat.S_IROTH
                if not found.st_mode & needed:
                    readers &= Readers(0o770, found.st_gid) if found.st_mode & needed << 3 else OWNER
    return readers


def owner_and_team_at(copy: Path) -> Readers:
    """Return who may read a copy of data that has no permissions, such as an object in a store or rows in memory.

    The owner may read it. So may the group if it can write to the enclosing folder, because such a folder is shared on
    purpose.
    """
    mode = next(folder for folder in copy.absolute().parents if folder.exists()).stat().st_mode
    return Readers(0o770) if mode & stat.S_IWGRP and not mode & stat.S_ISVTX else OWNER
