"""Paths of manifests and shards, local or remote, with the few methods of `pathlib.Path` that formats use."""

import glob
import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias
from urllib.parse import unquote

from wavefeed.errors import Error, SettingError, redacted
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import is_web, joined, protocol_of, shown
from wavefeed.storage.blobs import BlobFile, RemoteBlob
from wavefeed.storage.origins import may_hold_secrets
from wavefeed.storage.readers import EVERYONE, Readers, owner_and_team_at, readers_of
from wavefeed.storage.remote import Denied, Missing, Remote
from wavefeed.storage.versions import LocalVersion, RemoteVersion, Version
from wavefeed.workers.threads import in_threads

_BRACES = re.compile(r"(?:\{|_OP_)(\d+)\.\.(\d+)(?:\}|_CL_)")  # the second form is NeMo's
_MAX_PATH_CHARACTERS = 4000
_MAX_RANGE_NUMBERS = 1_000_000


class RemotePath:
    """A URL that acts as a path. `str(path)` hides secrets, for messages. `address_of` gives the whole URL."""

    def __init__(self, url: str, access: Access, facts: dict[str, Any] | None = None) -> None:
        self.url = url
        self.access = access
        pure = PurePosixPath(unquote(url.partition("?")[0]) if is_web(url) else url)
        self.name = pure.name
        self.suffix = pure.suffix
        self.suffixes = pure.suffixes
        if facts:
            self.facts = facts

    @cached_property
    def facts(self) -> dict[str, Any] | None:
        """fsspec's `info` about this file or folder, or None if it does not exist."""
        try:
            return Remote(self.url, self.access).info()
        except Missing:
            return None

    @property
    def parent(self) -> "RemotePath":
        return self / ".."

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(joined(self.url, name), self.access)

    def __str__(self) -> str:
        return shown(self.url)

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def exists(self) -> bool:
        return self.facts is not None

    def is_dir(self) -> bool:
        return self.facts is not None and self.facts["type"] == "directory"

    def is_file(self) -> bool:
        try:
            return self.exists() and not self.is_dir()
        except Denied:
            if is_web(self.url):  # a URL that is signed for one file is denied for any other, existing or not
                return False
            raise

    def open(self, mode: str = "rb") -> BinaryIO:
        remote = Remote(self.url, self.access)
        size = self.facts.get("size") if self.facts else None
        if size is None:
            return io.BytesIO(remote.read())
        return io.BufferedReader(BlobFile(RemoteBlob(str(self), remote, 0, size)), 1 << 20)


AnyPath: TypeAlias = Path | RemotePath


def path_of(given: str | os.PathLike[str], access: Access) -> AnyPath:
    text = os.fspath(given)
    if not protocol_of(text) and (len(text) > _MAX_PATH_CHARACTERS or "\0" in text):
        raise SettingError(
            f"{text[:60]!r} is not a valid path: it contains a NUL, or is past the limit of "
            f"{_MAX_PATH_CHARACTERS:,} characters."
        )
    return RemotePath(str(text), access) if protocol_of(text) else Path(text).expanduser()


def address_of(path: AnyPath) -> str:
    return path.url if isinstance(path, RemotePath) else os.path.abspath(path)


def location_of(path: AnyPath, access: Access) -> Location:
    return Location(address_of(path), access)


def needs_keys(url: str, access: Access) -> bool:
    """Return whether a URL may need credentials. A store's client may find some even if none are given."""
    options = access.options.get(protocol_of(url) or "", access.options)
    return redacted(url) != url or may_hold_secrets(access.options) or not (is_web(url) or options.get("anon"))


def readers_of_paths(paths: Sequence[AnyPath], copy: Path) -> Readers:
    """Return who may read a copy of these files."""
    remote = [path for path in paths[:1] if isinstance(path, RemotePath)]
    if remote:
        return owner_and_team_at(copy) if needs_keys(remote[0].url, remote[0].access) else EVERYONE
    return readers_of((path for path in paths if isinstance(path, Path)), copy)


def version_of(path: AnyPath) -> str | None:
    """Return a string that changes whenever the file does, or None if its store provides none."""
    if isinstance(path, RemotePath):
        if path.facts is None:
            raise Missing(f"{path} does not exist. Correct the address.")
        return RemoteVersion.of(path.facts).text
    try:
        stat = path.stat()
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror}.") from None
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def versions_of(paths: Sequence[AnyPath]) -> dict[str, Version]:
    """Return the files' versions, for `Access.versions`. A missing file is skipped: reading it raises the error."""

    def version(path: AnyPath) -> Version | None:
        if isinstance(path, RemotePath):
            return RemoteVersion.of(path.facts) if path.facts else None
        return LocalVersion.of(path.stat()) if os.path.exists(path) else None

    are_remote = any(isinstance(path, RemotePath) for path in paths)
    found = in_threads(version, paths) if are_remote else map(version, paths)
    return {address_of(path): file_version for path, file_version in zip(paths, found, strict=True) if file_version}


def files_under(folder: AnyPath, *, deep: bool = True) -> dict[str, AnyPath]:
    """Return the files in `folder` by relative path, sorted, without hidden files."""
    if isinstance(folder, RemotePath):
        if is_web(folder.url):
            raise SettingError(f"{folder}: a web server's files cannot be listed. Give a manifest or a list of shards.")
        listed = Remote(folder.url, folder.access).listing("find", maxdepth=None if deep else 1)
        start = len(folder.url.rstrip("/")) + 1
        found: dict[str, AnyPath] = {
            url[start:]: RemotePath(url, folder.access, facts) for url, facts in listed.items()
        }
    else:
        found = {name: folder / name for name in _walk(os.fspath(folder), "", set(), deep)}
    return {name: found[name] for name in sorted(found) if _is_visible_file(name)}


def _is_visible_file(name: str) -> bool:
    hidden = name.startswith(".") or "/." in name
    is_folder = not name or name.endswith("/")
    return not hidden and not is_folder


def _walk(folder: str, prefix: str, ancestors: set[str], deep: bool) -> Iterator[str]:
    """Yield the names of a local folder's files, after `prefix`. Follow links to folders, unless they form a loop."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise Error(f"{folder}: cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif deep and not entry.name.startswith("."):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, deep)


def expanded(pattern: str | os.PathLike[str], access: Access) -> list[AnyPath]:
    """Return the paths that a glob or a range such as {000..099} matches, in order.

    If a local file has exactly that name, return only that file.
    """
    text = os.fspath(pattern)
    path = path_of(pattern, access)
    if isinstance(path, Path) and os.path.lexists(path):
        return [path]
    braces = _BRACES.search(text)
    if (
        braces
        and math.prod(abs(float(last) - float(first)) + 1 for first, last in _BRACES.findall(text)) > _MAX_RANGE_NUMBERS
    ):
        raise SettingError(f"{shown(text)}: its ranges may hold at most {_MAX_RANGE_NUMBERS:,} numbers together.")
    if braces:
        return [found for name in _names_in_range(text, braces) for found in expanded(name, access)]
    if is_web(text) or not any(mark in text for mark in "*?["):
        return [path]
    if isinstance(path, RemotePath):
        listed = Remote(text, access).listing("glob")
        matches: list[AnyPath] = [RemotePath(url, access, listed[url]) for url in sorted(listed)]
    else:
        matches = list(map(Path, sorted(glob.glob(os.fspath(path), recursive=True))))
    if not matches:
        raise SettingError(f"{shown(text)}: no such file or folder, and none matches it as a pattern.")
    return matches


def _names_in_range(text: str, braces: re.Match[str]) -> Iterator[str]:
    """Yield `text` with each number of the range in place of the braces, padded to the width of the first number."""
    first, last = braces.groups()
    numbers = range(int(first), int(last) + 1) if len(first + last) < 30 else range(0)
    if not numbers or numbers[-1] - numbers[0] >= _MAX_RANGE_NUMBERS:
        raise SettingError(f"{shown(text)}: a range must ascend, and hold at most {_MAX_RANGE_NUMBERS:,} numbers.")
    before = text[: braces.start()]
    after = text[braces.end() :]
    for number in numbers:
        yield before + str(number).zfill(len(first)) + after


def content_of(file: AnyPath) -> bytes:
    """Return all the bytes of a small file."""
    try:
        with file.open("rb") as opened:
            return opened.read()
    except OSError as error:
        raise Error(f"{file}: cannot be read: {error.strerror}.") from None
