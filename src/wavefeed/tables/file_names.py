"""Deciding from a value alone whether it names a file, and which kind of file."""

import os
import re
from typing import Any

from wavefeed.audio.encode import suffix_of
from wavefeed.manifests.roles import ORIGINAL, role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES, VIDEO_SUFFIXES, is_command, is_web
from wavefeed.storage.arrays import NAMED_ARRAYS
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.files import open_blob
from wavefeed.storage.pipes import parse_pipe

TARGET_AUDIO = "target_audio"
"""The column that always counts as audio, whatever its values look like."""

_HEAD_BYTES = 64
_PART_OF_A_FILE = re.compile(r"#bytes=\d+\+\d+\Z|#cell=\d+,\d+,|\.ark:\d+\Z|\.zip:\d+:\d+\Z")
_FILE_NAME = re.compile(r"[^\n]+\.[A-Za-z][A-Za-z0-9]{0,11}")
_OFTEN_NOT_AUDIO = (".au", ".mp4", ".webm", *VIDEO_SUFFIXES)  # Australia's domain, and video
_NEVER_FILES = ("caption", "prompt", "recording")


def texts_in(value: Any) -> list[str]:
    """Return a text, a path or a list of only texts as a list of texts. Any other value gives an empty list."""
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    return []


def may_name_other_audio(column: str) -> bool:
    """Return whether a column can hold clips in addition to the row's audio.

    A second `path` or `file`, a `recording` or an `original_audio` only says where the row's audio came from.
    """
    if column in _NEVER_FILES or column.startswith(ORIGINAL):
        return False
    return column == "source" or role_of(column) not in ("id", "audio")


def is_audio_name(text: str, row_audio: str | None) -> bool:
    """Return whether `text` is the path, URL or decoding pipe of audio, in a row whose audio is at `row_audio`.

    A web address or a video is more often a row's origin than a clip. So it counts only if `row_audio` is of the same
    kind.
    """
    if "\n" in text:
        return False
    if is_command(text):
        return parse_pipe(text) is not None
    name = _without_query(text).lower()
    if not name.endswith(AUDIO_SUFFIXES):
        return False
    if row_audio is None:
        return True
    if is_web(text) and not is_web(row_audio):
        return False
    return not name.endswith(_OFTEN_NOT_AUDIO) or _without_query(row_audio).lower().endswith(_OFTEN_NOT_AUDIO)


def is_array_name(text: str) -> bool:
    return text.endswith((".npy", *NAMED_ARRAYS))


def is_file_name(text: str) -> bool:
    """Return whether `text` ends like a file name. Many texts that are not file names also do."""
    return locates_unnamed_bytes(text) or _FILE_NAME.fullmatch(text) is not None


def locates_unnamed_bytes(text: str) -> bool:
    """Return whether `text` locates bytes in a shard, an archive or the cache, with no suffix to tell their type."""
    return _PART_OF_A_FILE.search(text) is not None or is_in_cache(text)


def head_of(location: str) -> bytes:
    """Return the first bytes at `location`, which are enough to tell their format."""
    with open_blob(location, ahead=False) as blob:
        return blob.read(0, _HEAD_BYTES)


def holds_audio(location: str) -> bool:
    """Return whether the bytes at `location` begin with the header of an audio format."""
    return audio_suffix(head_of(location)) is not None


def audio_suffix(head: bytes) -> str | None:
    """Return the usual suffix of the audio format that begins with `head`, or None if `head` is not audio."""
    if head.startswith(b"RIFF") and head[8:12] != b"WAVE":  # WebP or AVI
        return None
    return suffix_of(head)


def _without_query(text: str) -> str:
    return text.partition("?")[0] if is_web(text) else text
