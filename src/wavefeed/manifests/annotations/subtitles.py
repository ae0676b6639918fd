"""Parsing the cues of SRT, WebVTT, ASS, and YouTube's SBV and JSON3. `cues.py` converts them to segments.

The parsers are our own, because the usual libraries skip a bad cue or do not say where it is. The tests compare our
parsers with those libraries.
"""

import json
import re
from collections.abc import Callable

from wavefeed.limits import CUE_CHARACTERS
from wavefeed.manifests.annotations.cues import Cue, segments_from_cues
from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, BadLine, Timelines

_TIME = r"((?:\d{1,6}:)?[0-5]?\d:[0-5]?\d(?:[,.]\d+)?)"
_TIMES = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")  # settings or coordinates may follow
_MEANT_AS_TIMES = re.compile(r"-?\d++:\d.*-->|\d++:\d\d:\d\d[,.]\d++\W++\d++:\d")
_SBV_TIMES = re.compile(r"^(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+) *$", re.MULTILINE)
_NO_CUE = re.compile(r"NOTE(\s.*)?|STYLE|REGION")
_BEGINNINGS = {
    "vtt": re.compile(r"\s*WEBVTT"),
    "ass": re.compile(r"\s*\[Script Info\]"),
    "srt": re.compile(rf"\s*\d+ *\n{_TIME} *-->"),
    "sbv": _SBV_TIMES,
}


def format_by_content(text: str) -> str | None:
    """Return the subtitle format that begins as this text does, or None."""
    return next((format for format, beginning in _BEGINNINGS.items() if beginning.match(text)), None)


def checked_lines(text: str) -> list[str]:
    """Return the stripped lines. Raise `BadLine` if a line is too long."""
    lines = [line.strip() for line in text.split("\n")]
    for number in (number for number, line in enumerate(lines, 1) if len(line) > CUE_CHARACTERS):
        raise BadLine(number, f"this line is past the limit of {CUE_CHARACTERS:,} characters. Split it, or remove it.")
    return lines


def clock_seconds(time: str) -> float:
    """Return the seconds of a time such as 1:02:03,5, 02:03.5 or 3.5."""
    parts = reversed(time.replace(",", ".").split(":"))
    return round(sum(float(part) * 60.0**power for power, part in enumerate(parts)), DIGITS)


def read_srt(text: str) -> Timelines:
    """Parse SRT. Cues are found by their times, so a missing or an extra blank line does no harm."""
    lines = checked_lines(text)
    cues: list[Cue] = []
    for number, line in enumerate(lines, 1):
        after_blank = number == 1 or not lines[number - 2]
        next_line = lines[number] if number < len(lines) else ""
        if not line:
            continue
        if _MEANT_AS_TIMES.match(line):
            cues.append(_cue_at(number, line, "00:01:02,500 --> 00:01:04,000"))
        elif line.isdecimal() and _MEANT_AS_TIMES.match(next_line):
            continue  # the next cue's number
        elif line.isdecimal() and after_blank:
            raise BadLine(number + bool(next_line), f"the times of cue {line} should follow its number. Fix the cue.")
        elif not cues:
            raise BadLine(
                number, "an SRT file begins with a cue's number and its times. Remove the text before the first cue."
            )
        else:
            cues[-1].lines.append(line)
    return {SEGMENTS: segments_from_cues(cues)}


def read_vtt(text: str) -> Timelines:
    lines = checked_lines(text)
    first = next((number for number, line in enumerate(lines, 1) if line), 1)
    if not lines[first - 1].startswith("WEBVTT"):
        raise BadLine(first, "a WebVTT file begins with WEBVTT. Add that line, or name the file .srt if it is one.")
    cues: list[Cue] = []
    in_cue = False  # and not in the header, a note or a style
    for number, line in enumerate(lines[first:], first + 1):
        after_blank = not lines[number - 2]
        next_line = lines[number] if number < len(lines) else ""
        if not line:
            continue
        if after_blank and _NO_CUE.fullmatch(line):
            in_cue = False
        elif _MEANT_AS_TIMES.match(line):
            cues.append(_cue_at(number, line, "00:01:02.500 --> 00:01:04.000"))
            in_cue = True
        elif after_blank and _MEANT_AS_TIMES.match(next_line):
            continue  # the next cue's name
        elif in_cue and not (after_blank and cues[-1].lines):  # YouTube begins a cue with a blank line
            cues[-1].lines.append(line)
        elif after_blank:
            raise BadLine(number, "this text belongs to no cue. Give it times, or remove the blank line before it.")
    return {SEGMENTS: segments_from_cues(cues)}


def read_sbv(text: str) -> Timelines:
    return read_srt(_SBV_TIMES.sub(r"\1 --> \2", text))


def read_ass(text: str) -> Timelines:
    """Parse ASS or SSA. The last Format line before a Dialogue line names the fields."""
    names = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]
    cues = []
    for number, line in enumerate(text.split("\n"), 1):
        kind, _, rest = line.partition(":")
        if kind == "Format" and "Start" in rest:
            names = [name.strip().lower() for name in rest.split(",")]
        elif kind == "Dialogue":
            fields = dict(zip(names, map(str.strip, rest.split(",", len(names) - 1)), strict=False))
            cue = _cue_at(number, f"{fields.get('start')} --> {fields.get('end')}", "0:01:02.50,0:01:04.00")
            if "text" not in fields:
                raise BadLine(number, f"this line has {len(fields)} of the fields {', '.join(names)}. Add the others.")
            if "\\p1" not in fields["text"]:  # this tag begins a drawing
                cues.append(cue._replace(lines=fields["text"].split("\\n"), speaker=fields.get("name") or None))
    return {SEGMENTS: segments_from_cues(cues)}


def read_json3(text: str) -> Timelines:
    try:
        cues = []
        for event in json.loads(text)["events"]:
            if (words := "".join(part["utf8"] for part in event.get("segs", ()))).strip():
                start = event["tStartMs"]
                cues.append(Cue(start / 1000, (start + event.get("dDurationMs", 0)) / 1000, [words]))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise BadLine(1, "this is not YouTube's JSON3, with a list of `events`. Download it again.") from None
    return {SEGMENTS: segments_from_cues(cues)}


def _cue_at(number: int, line: str, example: str) -> Cue:
    found = _TIMES.fullmatch(line)
    if found is None:
        raise BadLine(number, f"this cue's times cannot be read. Write them as {example}.")
    start, end = map(clock_seconds, found.groups())
    if end < start:
        raise BadLine(number, f"this cue ends at {end:g} s, before it starts at {start:g} s. Correct its times.")
    return Cue(start, end, [])


READERS: dict[str, Callable[[str], Timelines]] = {
    "srt": read_srt,
    "vtt": read_vtt,
    "ass": read_ass,
    "ssa": read_ass,
    "sbv": read_sbv,
    "json3": read_json3,
}
