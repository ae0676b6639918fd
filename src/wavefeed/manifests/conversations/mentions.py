"""Mentions: the clips in a conversation, each given by a path, by its bytes, or by its samples."""

import base64
import binascii
import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wavefeed.audio.encode import encoded
from wavefeed.errors import Error, real_number, whole_number
from wavefeed.storage.embedded import store_in_cache

PART_TYPES = ("audio", "audio_url", "input_audio")
_SOURCES = ("bytes", "data", "array", "audio", "audio_url", "input_audio", "path", "url", "value")
"""The keys that may hold a clip. The first that is present is used: next to `bytes`, a `path` is only a name."""
_TIMES = ("offset", "start", "duration", "end")


class Mention(NamedTuple):
    """One clip of a conversation."""

    column: str
    """The column that names the clip. A relative path starts from that column's root."""
    path: str | None
    """The clip's path, or None for audio that is embedded in the row."""
    replace: Callable[[str, bool], None]
    """Called as `replace(path, keep_times)`, points the parsed value at another file.

    If `keep_times` is False, the new file holds only the clip, so the times are removed.
    """
    content: Callable[[], bytes] | None = None
    """Returns the file's bytes, for audio that is embedded in the row."""
    start: float | None = None
    duration: float | None = None
    samples: int | None = None
    """The number of samples, if they are embedded without a sample rate. They stand for a clip in another column."""

    def file(self) -> str:
        """Return the clip's path. Embedded audio is first written to the cache."""
        return store_in_cache(self.content()) if self.content else str(self.path)


def malformed(cause: str) -> Error:
    return Error(cause, kind="unreadable_line")


def names_a_clip(part: dict[str, Any]) -> bool:
    """Return whether a part names a clip. A bare {"type": "audio"} is only a tag for a clip in another column."""
    return any(part.get(key) is not None for key in _SOURCES)


def bare_samples_in(part: dict[str, Any]) -> int | None:
    """Return the number of samples that a part holds without a sample rate, as in Unsloth's notebooks."""
    value = part.get("audio")
    is_bare = isinstance(value, list | np.ndarray) and len(value) > 0 and part.get("sampling_rate") is None
    return len(part["audio"]) if is_bare else None


def mention_at(holder: Any, key: int | str, column: str) -> Mention:
    """Return the clip at `holder[key]`: a path, a data URL, or an object with one of those, samples or bytes."""
    value = holder[key]
    if isinstance(value, dict):
        return mention_in(value, column)

    def replace(path: str, keep_times: bool) -> None:
        holder[key] = path

    if isinstance(value, bytes):
        return Mention(column, None, replace, lambda: value)
    if not isinstance(value, str) or not value:
        raise malformed(
            "a clip must be a path, or samples with their sample rate as in {'array': ..., 'sampling_rate': 16000}, "
            f"not {reprlib.repr(value)}."
        )
    if value.startswith("data:"):
        return Mention(column, None, replace, partial(_of_base64, value))
    return Mention(column, value, replace)


def mention_in(part: dict[str, Any], column: str) -> Mention:
    """Return the clip that an object names, with the object's times."""
    key = next((key for key in _SOURCES if part.get(key) is not None), None)
    if key is None:
        raise malformed(f"a clip must have a `path`, `url` or `audio`, but this has only {', '.join(part)}.")
    value = part[key]
    start, duration = _times_in(part)
    if isinstance(value, dict) and start is None:
        return mention_in(value, column)
    replace = partial(_replace_in, part, key)
    if key in ("bytes", "data") and isinstance(value, str):
        inner = Mention(column, None, replace, partial(_of_base64, value))
    elif not isinstance(value, str | bytes | dict) and part.get("sampling_rate") is not None:
        inner = Mention(column, None, replace, partial(_of_samples, value, part["sampling_rate"]))
    else:
        inner = mention_at(part, key, column)
    return inner._replace(replace=replace, start=start, duration=duration)


def _times_in(part: dict[str, Any]) -> tuple[float | None, float | None]:
    """Return the start and the duration. As in NeMo, a duration without a start counts from the start of the file."""
    times = {name: real_number(name, part[name], minimum=0) for name in _TIMES if part.get(name) is not None}
    if not times:
        return None, None
    start = times.get("offset", times.get("start", 0.0))
    duration = times.get("duration", times["end"] - start if "end" in times else None)
    if duration is not None and duration <= 0:
        raise malformed(f"a clip that starts at {start:g} s lasts {duration:g} s. Correct its times.")
    return start, duration


def _replace_in(part: dict[str, Any], key: str, path: str, keep_times: bool) -> None:
    for name in (*_SOURCES, "sampling_rate", "format", *(() if keep_times else _TIMES)):
        part.pop(name, None)
    part["path" if key in ("bytes", "data", "array") else key] = path


def _of_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.rpartition(",")[2])
    except (binascii.Error, ValueError):
        raise malformed("the audio that is embedded in this row is not valid base64. Encode it again.") from None


def _of_samples(values: Any, rate: Any) -> bytes:
    samples = np.asarray(values)
    if samples.ndim != 1 or samples.dtype.kind not in "fi" or not samples.size:
        raise malformed(f"a clip's samples must be floats shaped (samples,), not {samples.dtype} {samples.shape}.")
    return encoded(samples.astype(np.float32), whole_number("sampling_rate", rate, minimum=1), "wav", exact=True)
