"""Opening the place that a row names as its audio."""

import io
import os
import re

from wavefeed.errors import Error

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")


def is_relative(location: str) -> bool:
    """Whether `location` is a path that needs a root folder."""
    return not (os.path.isabs(location) or _URL.match(location) or _is_command(location))


def open_bytes(location: str) -> io.FileIO:
    """Open a local file, unbuffered. For Kaldi's `file.ark:offset`, it is open at that offset."""
    if url := _URL.match(location):  # the rest of a URL may hold a secret, so the message leaves it out
        raise Error(f"the audio is at a {url[1]}:// address, but only local files are read. Download it first.")
    if _is_command(location):
        raise Error("the audio is a shell command, and commands are never run. Give the path of an audio file.")
    path, offset = split_offset(location)
    try:
        file = io.FileIO(path)
    except FileNotFoundError:
        raise Error(f"{path} does not exist. Correct the path, or give its folder as root=.") from None
    except (OSError, ValueError) as error:
        raise Error(f"{location} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    if offset is not None:
        if offset >= os.fstat(file.fileno()).st_size:
            file.close()
            raise Error(f"{location}: the offset is past the end of the file. Copy it again, or correct the offset.")
        file.seek(offset)
    return file


def split_offset(location: str) -> tuple[str, int | None]:
    """The file and the offset of `file.ark:offset`, or the whole of any other location and None."""
    path, _, offset = location.rpartition(":")
    return (path, int(offset)) if path and offset.isdecimal() and not os.path.exists(location) else (location, None)


def _is_command(location: str) -> bool:
    return location.rstrip().endswith("|")
