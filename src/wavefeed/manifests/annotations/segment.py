"""Segments: dicts of `start`, `end`, `text`, `speaker` and any other keys. Times are seconds from the row's start."""

from typing import Any

SEGMENTS = "segments"
"""The column of a row's segments. None means that nothing is known, and an empty list that nothing is said."""
UNANNOTATED = "unannotated"
"""The column of the time spans that are not annotated. An `end` of None is the end of the row."""
IS_CUT = "cut"
"""A key that is true if the row holds only a part of the segment, and so not all of its text is spoken there."""
OPEN_END = "open_end"
"""A key that is true in a last subtitle whose end is only its display time. That may be after the recording ends."""
KEYS = {  # the names that other tools use for each key, the preferred one first
    "start": ("start", "begin_time", "start_time", "begin", "offset"),
    "end": ("end", "end_time"),
    "text": ("text", "text_tn", "transcript"),
    "speaker": ("speaker", "speaker_id", "spk"),
}
DIGITS = 9
"""Computed times are rounded to this many decimal places, which hides floating-point error."""
_NEGLIGIBLE_SECONDS = 1e-6

Segment = dict[str, Any]
Timelines = dict[str, list[Segment]]
"""The timed lists of one recording, such as `segments` and `words`, by column name."""


class BadLine(Exception):
    """A line of an annotation file cannot be read."""

    def __init__(self, line: int, cause: str, recording: str | None = None) -> None:
        self.line = line
        self.cause = cause
        self.recording = recording


class Ambiguous(Exception):
    """A recording's annotations can be read in several ways. The message says how to choose one.

    This error is raised even if bad rows are skipped.
    """


def segment(start: float, end: float | None, text: str | None = None, speaker: str | None = None) -> Segment:
    return {"start": start, "end": end, "text": text, "speaker": speaker}


def in_time_order(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda item: (item["start"], item["end"]))


def is_timed(value: Any) -> bool:
    """Return whether a value is a list of dicts with times. Some may lack times, as WhisperX's words do."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    return any(times_of(item) for item in value)


def times_of(item: Segment) -> tuple[float, float | None] | None:
    """Return an item's start and end, under any of their names, or None if the item has no such numbers."""
    start = _first(item, "start")
    end = _first(item, "end")
    if not is_number(start):
        return None
    if is_number(end):
        return start, end
    if end is None and is_number(item.get("duration")):
        return start, round(start + item["duration"], DIGITS)
    return (start, None) if end is None and "end" in item else None


def with_standard_keys(value: Any) -> Any:
    """Add `start`, `end`, `text` and `speaker` to each segment of a list. Return any other value unchanged."""
    if not is_timed(value):
        return value
    segments = []
    for item in value:
        times = times_of(item)
        standard = segment(*times, _first(item, "text"), _first(item, "speaker")) if times else {}
        segments.append(standard | item)
    return segments


def has_text(value: Any) -> bool:
    """Return whether a value is a list of segments of which at least one has text."""
    return is_timed(value) and any(_first(item, "text") for item in value)


def letters_of(segments: list[Segment]) -> str:
    """Return the letters and digits of the segments' texts, for comparing two transcripts."""
    return "".join(filter(str.isalnum, "".join(str(_first(item, "text") or "") for item in segments).casefold()))


def within(items: list[Segment], start: float, seconds: float) -> list[Segment]:
    """Return the items that overlap a time span, each shifted and clipped by `moved`.

    An item without times is kept if the item before it is kept.
    """
    all_times = list(map(times_of, items))
    times = next(filter(None, all_times), None)
    kept = []
    for item, item_times in zip(items, all_times, strict=True):
        times = item_times or times
        if times and _overlaps(*times, start, start + seconds):
            kept.append(moved(item, start, seconds))
    return kept


def moved(item: Segment, start: float, seconds: float) -> Segment:
    """Return an item with its times relative to `start` and clipped to `seconds`, also in nested timed lists."""
    times = times_of(item)
    if times is None:
        return item
    item_start = times[0] - start
    item_end = seconds if times[1] is None else times[1] - start
    new_start = round(min(max(item_start, 0.0), seconds), DIGITS)
    new_end = round(min(max(item_end, 0.0), seconds), DIGITS)
    result: Segment = {"start": new_start, "end": new_end}
    for name, value in item.items():
        if name not in (*KEYS["start"], *KEYS["end"]):
            result[name] = within(value, start, seconds) if is_timed(value) else value
    if "duration" in item:
        result["duration"] = round(new_end - new_start, DIGITS)
    if item_start < -_NEGLIGIBLE_SECONDS or item_end > seconds + _NEGLIGIBLE_SECONDS:
        result[IS_CUT] = True
    return result


def _overlaps(item_start: float, item_end: float | None, start: float, end: float) -> bool:
    """Return whether an item overlaps a time span. An item of zero length counts at the start, but not at the end."""
    if item_start >= end - _NEGLIGIBLE_SECONDS:
        return False
    return item_end is None or item_end > start + _NEGLIGIBLE_SECONDS or item_start >= start - _NEGLIGIBLE_SECONDS


def _first(item: Segment, key: str) -> Any:
    return next((item[name] for name in KEYS[key] if item.get(name) is not None), None)


def is_number(value: Any) -> bool:
    """Return whether a value is a number that a float can hold."""
    return isinstance(value, float) or (type(value) is int and value.bit_length() < 64)
