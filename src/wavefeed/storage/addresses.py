"""Parsing and building locations: paths, URLs, commands and parts of files. Nothing here reads data."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote

from wavefeed.errors import redacted

VIDEO_SUFFIXES = (".mkv", ".mov", ".avi", ".m4v", ".wmv", ".3gp", ".ts", ".mts", ".m2ts")
"""In a folder of audio, a video file is skipped if its audio has been extracted beside it."""
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph", ".nist"),
    *(".wv1", ".wv2", ".flac", ".wv", ".mp3", ".mp2", ".ogg", ".oga", ".opus", ".spx", ".m4a", ".m4b", ".mp4", ".aac"),
    *(".webm", ".weba", ".mka", ".ac3", ".eac3", ".wma", ".asf", ".amr", ".awb", *VIDEO_SUFFIXES),
)
"""The suffixes of all supported audio and video formats."""
_DRIVE = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://|(odps|oss):")
_WEB = ("http", "https")
_ROOT_VARIABLE = re.compile(r"(?:\$\{?|\{)\w*(?:root|folder|dir)\}?/+", re.IGNORECASE)
_PART = re.compile(
    r"#bytes=(?P<start>\d{1,18})\+(?P<size>\d{1,18})$"  # a tar's member
    r"|#cell=(?P<group>\d{1,18}),(?P<row>\d{1,18}),(?P<column>.+)$"  # a Parquet file's cell
    r"|#lilcom=(?P<chunks>\d{1,18}(?:,\d{1,12})*)(?:\[(?P<frames>[\d:]{1,40})\])?$"
    r"|(?<=\.zip):(?P<zipped>\d{1,18}):(?P<stored>\d{1,18})$"  # fairseq's form for an uncompressed zip
    r"|(?::(?P<offset>\d{1,18})|(?<=\.npy))(?:\[(?P<range>[\d:,]{1,80})\])?$"  # Kaldi's
)


class Address(NamedTuple):
    """A file, and the part of it that a location names."""

    file: str
    start: int | None = None
    size: int | None = None
    """The part's size in bytes, or None if the part's header says where it ends, as in an ark."""
    cell: tuple[int, int, str] | None = None
    """A row group, a row in it, and a column."""
    range: str | None = None
    """Kaldi's selection of a matrix's rows and columns."""
    lilcom: tuple[int, ...] | None = None
    """The sizes of the chunks, for features in lilcom format."""

    @property
    def open_ended(self) -> bool:
        """Whether the part has a start but no stated end."""
        return self.start is not None and self.size is None


def parse(location: str) -> Address:
    """Return the file and the part that `location` names. A local file with exactly that name takes precedence."""
    may_name_part = location[-1:] in "0123456789]" or "#cell=" in location
    part = _PART.search(location) if may_name_part else None
    if not part or part.start() == 0:
        return Address(location)
    if not protocol_of(location) and os.path.exists(location):
        return Address(location)
    file = location[: part.start()]
    if part["column"]:
        return Address(file, cell=(int(part["group"]), int(part["row"]), part["column"]))
    if part["chunks"]:
        offset, *sizes = map(int, part["chunks"].split(","))
        return Address(file, offset, sum(sizes) or None, range=part["frames"], lilcom=tuple(sizes))
    start = part["start"] or part["zipped"] or part["offset"]
    size = part["size"] or part["stored"]
    return Address(file, int(start) if start else None, int(size) if size else None, range=part["range"])


def bytes_in(file: str, start: int, size: int) -> str:
    """Return the location of a byte range in a file."""
    return f"{file}#bytes={start}+{size}"


def cell_in(file: str, group: int, row: int, column: str) -> str:
    """Return the location of a cell in a Parquet file."""
    return f"{file}#cell={group},{row},{column}"


def protocol_of(location: str) -> str | None:
    """Return a URL's protocol in lower case, or None if `location` is not a URL."""
    url = _URL.match(location)
    if not url:
        return None
    return (url[1] or url[2]).lower()


def is_web(location: str) -> bool:
    return protocol_of(location) in _WEB


def is_command(location: str) -> bool:
    return location.rstrip().endswith("|")


def is_relative(location: str) -> bool:
    """Return whether `location` is a path that needs a root folder."""
    return not (os.path.isabs(location) or _URL.match(location) or is_command(location))


def without_audio_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(AUDIO_SUFFIXES) else path


def from_windows(path: str, folder: str) -> str:
    """Convert a Windows path to a path relative to `folder`. Of an absolute path, keep the ending that exists there."""
    if protocol_of(path) or (not protocol_of(folder) and os.path.lexists(os.path.join(folder, path))):
        return path
    parts = path.replace("\\", "/").split("/")
    if not _DRIVE.match(path):
        return "/".join(parts)
    endings = ("/".join(parts[first:]) for first in range(1, len(parts)) if parts[first])
    return next((ending for ending in endings if os.path.exists(os.path.join(folder, ending))), path)


def is_of_windows(path: str) -> bool:
    return ("\\" in path or path[1:3] == ":/") and not is_command(path)


def without_root_variable(path: str) -> str:
    """Convert a path such as SpeechBrain's `$data_root/a.wav` or `{data_root}/a.wav` to a relative path."""
    variable = _ROOT_VARIABLE.match(path) if path[:1] in "${" else None
    return path[variable.end() :] if variable else path


def joined(folder: str, path: str) -> str:
    """Join `path` to a local or remote folder. A web folder's query, which may be its credential, stays at the end."""
    if not protocol_of(folder):
        return os.path.join(folder, path)
    suffix = ""
    part = _PART.search(path)
    if part:
        suffix = part[0]
        path = path[: part.start()]
    query = ""
    if is_web(folder):
        folder, mark, parameters = folder.partition("?")
        query = mark + parameters
    after_protocol = folder.partition("://")[2]
    if "/" in after_protocol:
        folder = folder.rstrip("/")
    for name in path.split("/"):
        if name == "..":
            folder = folder.rpartition("/")[0]
        elif name not in ("", "."):
            folder += "/" + (quote(name) if is_web(folder) else name)
    return folder + query + suffix


def shown(location: str) -> str:
    """Return a location's name for messages, without secrets. A command's arguments are hidden: they may hold one."""
    if is_command(location):
        program = next((word for word in location.split() if "=" not in word), "")
        return f"the output of {os.path.basename(program)!r}"
    return redacted(location) if "://" in location else location
