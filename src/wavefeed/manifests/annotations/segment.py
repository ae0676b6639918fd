"""A segment is a dict of `start`, `end`, `text` and `speaker`, in seconds from its row's start. It may hold more."""

from typing import Any

SEGMENTS = "segments"
"""The column of a row's segments. None means that nothing is known, and an empty list that nothing is said."""
UNANNOTATED = "unannotated"
"""The column of the stretches about which the segments say nothing. An `end` of None is the end of the row."""
IS_CUT = "cut"
"""A key that is true in a segment of which the row holds only a part, so that not all of its text is spoken there."""
OPEN_END = "open_end"
"""A key that is true in a last subtitle whose end only says how long it is shown. It may lie past the recording."""
KEYS = {  # the names that each goes by in other people's lists, the preferred one first
    "start": ("start", "begin_time", "start_time", "begin", "offset"),
    "end": ("end", "end_time"),
    "text": ("text", "text_tn", "transcript"),
    "speaker": ("speaker", "speaker_id", "spk"),
}
DIGITS = 9
"""Computed times are rounded to so many, which hides the error of a float's sum."""
_NEGLIGIBLE_SECONDS = 1e-6

Segment = dict[str, Any]
Timelines = dict[str, list[Segment]]
"""What is known about one recording, by column."""


class BadLine(Exception):
    """A line of an annotation file cannot be read."""

    def __init__(self, line: int, cause: str, recording: str | None = None) -> None:
        self.line = line
        self.cause = cause
        self.recording = recording


class Ambiguous(Exception):
    """A recording's annotations can be read in several ways. Its message says how to choose. It is never skipped."""


def segment(start: float, end: float | None, text: str | None = None, speaker: str | None = None) -> Segment:
    return {"start": start, "end": end, "text": text, "speaker": speaker}


def in_time_order(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda own: (own["start"], own["end"]))


def is_timed(value: Any) -> bool:
    """Whether a value is a list of things with times. Some may lack them, as words from WhisperX do."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    return any(times_of(item) for item in value)


def times_of(item: Segment) -> tuple[float, float | None] | None:
    """An item's start and end under any of their names, or None if it has no such numbers."""
    start = _first(item, "start")
    end = _first(item, "end")
    if not is_number(start):
        return None
    if is_number(end):
        return start, end
    if end is None and is_number(item.get("duration")):
        return start, round(start + item["duration"], DIGITS)
    return (start, None) if end is None and "end" in item else None


def with_usual_keys(value: Any) -> Any:
    """A list of segments in which each has the four usual keys beside its own. Any other value stays as it is."""
    if not is_timed(value):
        return value
    segments = []
    for item in value:
        times = times_of(item)
        usual = segment(*times, _first(item, "text"), _first(item, "speaker")) if times else {}
        segments.append(usual | item)
    return segments


def has_text(value: Any) -> bool:
    """Whether a value is a list of segments, of which any has text."""
    return is_timed(value) and any(_first(item, "text") for item in value)


def letters_of(segments: list[Segment]) -> str:
    """Return the letters and digits of the segments' texts, by which two transcripts are compared."""
    return "".join(filter(str.isalnum, "".join(str(_first(item, "text") or "") for item in segments).casefold()))


def within(items: list[Segment], start: float, seconds: float) -> list[Segment]:
    """The items that sound in a stretch, as `moved` gives them. One without times goes with the one before it."""
    all_times = list(map(times_of, items))
    times = next(filter(None, all_times), None)
    kept = []
    for item, own_times in zip(items, all_times, strict=True):
        times = own_times or times
        if times and _sounds_in(*times, start, start + seconds):
            kept.append(moved(item, start, seconds))
    return kept


def moved(item: Segment, start: float, seconds: float) -> Segment:
    """An item with its times counted from `start`, and held within `seconds`. So are any timed lists in it."""
    times = times_of(item)
    if times is None:
        return item
    own_start = times[0] - start
    own_end = seconds if times[1] is None else times[1] - start
    new_start = round(min(max(own_start, 0.0), seconds), DIGITS)
    new_end = round(min(max(own_end, 0.0), seconds), DIGITS)
    result: Segment = {"start": new_start, "end": new_end}
    for name, value in item.items():
        if name not in (*KEYS["start"], *KEYS["end"]):
            result[name] = within(value, start, seconds) if is_timed(value) else value
    if "duration" in item:
        result["duration"] = round(new_end - new_start, DIGITS)
    if own_start < -_NEGLIGIBLE_SECONDS or own_end > seconds + _NEGLIGIBLE_SECONDS:
        result[IS_CUT] = True
    return result


def _sounds_in(own_start: float, own_end: float | None, start: float, end: float) -> bool:
    """An item without length sounds in the stretch that begins with it, and not in the one that ends with it."""
    if own_start >= end - _NEGLIGIBLE_SECONDS:
        return False
    return own_end is None or own_end > start + _NEGLIGIBLE_SECONDS or own_start >= start - _NEGLIGIBLE_SECONDS


def _first(item: Segment, key: str) -> Any:
    return next((item[name] for name in KEYS[key] if item.get(name) is not None), None)


def is_number(value: Any) -> bool:
    """Return whether a value is a number that a float can hold."""
    return isinstance(value, float) or (type(value) is int and value.bit_length() < 64)
