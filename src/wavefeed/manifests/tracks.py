"""The column `tracks`. A row without `audio` lists there the clips that are added to make its audio."""

import reprlib
from collections.abc import Callable, Iterator
from typing import Any

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Span
from wavefeed.audio.mix import Mix, Track
from wavefeed.errors import Error, SettingError, real_number, whole_number
from wavefeed.limits import SECONDS

TRACKS = "tracks"
_KEYS = ("audio", TRACKS, "start", "duration", "channel", "at", "gain", "snr", "reference", "mute", "loop")
_LABELS = ("id", "text", "speaker", "label")
_MAX_DECIBELS = 300


def mix_of(value: Any, locate: Callable[[str], str], span: Span, channel: int | None) -> Mix:
    """Return the clip for a row's tracks. `locate` gives the location of a path."""
    if not isinstance(value, list) or not value or not all(isinstance(item, dict) for item in value):
        raise _malformed(f"`tracks` must be a list of objects, such as {{'audio': PATH}}, not {reprlib.repr(value)}.")
    try:
        return Mix([_track(item, locate, span.overshoot) for item in value], span, channel)
    except SettingError as error:
        raise _malformed(f"in a track, {error}") from None


def paths_in_tracks(value: Any) -> Iterator[str]:
    """Yield all paths in a value of `tracks`, even if the value is malformed."""
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict):
            yield from [item["audio"]] if isinstance(item.get("audio"), str) else paths_in_tracks(item.get(TRACKS))


def with_paths_changed(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy in which `change` has been applied to each path."""
    if isinstance(value, list):
        return [with_paths_changed(item, change) for item in value]
    if isinstance(value, dict) and isinstance(value.get("audio"), str):
        return value | {"audio": change(value["audio"])}
    if isinstance(value, dict) and value.get(TRACKS):
        return value | {TRACKS: with_paths_changed(value[TRACKS], change)}
    return value


def labels_of(item: dict[str, Any]) -> dict[str, Any]:
    """Return a track's id, text, speaker and label, where it has them."""
    return {key: item[key] for key in _LABELS if item.get(key) is not None}


def _track(item: dict[str, Any], locate: Callable[[str], str], overshoot: float) -> Track:
    given = {key: value for key, value in item.items() if value is not None}  # Parquet fills absent keys with None
    for key in given:
        if key not in _KEYS + _LABELS:
            raise _malformed(f"a track has the key {key!r}. Its keys can be {', '.join(_KEYS + _LABELS)}.")
    for one, other in (("audio", TRACKS), ("gain", "snr")):
        if one in given and other in given:
            raise _malformed(f"a track has both `{one}` and `{other}`. Give one of them.")
    numbers = {key: real_number(key, given[key], minimum=0) for key in ("start", "duration", "at") if key in given}
    snr = real_number("snr", given["snr"]) if "snr" in given else None
    if max(numbers.values(), default=0) > SECONDS or abs(snr or 0) > _MAX_DECIBELS:
        raise _malformed(f"a track is past the limit of {SECONDS:,} seconds or {_MAX_DECIBELS} dB. Correct it.")
    span = Span(numbers.get("start"), numbers.get("duration"), overshoot=overshoot)
    channel = whole_number("channel", given["channel"], minimum=0) if "channel" in given else None
    clip: Clip | None = None
    if isinstance(given.get("audio"), str):
        clip = Clip.of_span(locate(given["audio"]), span, channel)
    elif TRACKS in given:
        clip = mix_of(given[TRACKS], locate, span, channel)
    elif "audio" in given or span.seconds is None:
        raise _malformed("a track needs a path in `audio`, or a list in `tracks`. For silence, give only a `duration`.")
    gain = real_number("gain", given.get("gain", 1))
    flags = [bool(given.get(key)) for key in ("reference", "mute", "loop")]
    return Track(clip, 0 if clip else numbers["duration"], numbers.get("at", 0), gain, snr, *flags)


def _malformed(cause: str) -> Error:
    return Error(cause, kind="unreadable_line")
