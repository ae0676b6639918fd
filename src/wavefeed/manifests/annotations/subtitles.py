"""SRT and WebVTT."""

import html
import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, BadLine, Timelines, in_time_order, segment

_TIME = r"(?:(\d{1,6}):)?([0-5]?\d):([0-5]?\d)(?:[,.](\d+))?"
_TIMES = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")  # settings or coordinates may follow
_MEANT_AS_TIMES = re.compile(r"-?\d+:\d+.*-->|\d+:\d\d:\d\d[,.]\d+\W+\d+:\d")
_SRT_MARKUP = re.compile(r"</?(?:[ibus]|font)(?:\s[^<>]*)?>|\{\\[^{}]*\}", re.IGNORECASE)
_VTT_MARKUP = re.compile(r"<rt>[^<]*|</?(?:[cibuv]|lang|ruby|rt|font)(?:[.\s][^<>]*)?>|<[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_NO_CUE = re.compile(r"NOTE(\s.*)?|STYLE|REGION")
_FLASH_SECONDS = 0.02  # YouTube shows each finished line once more, for 10 ms
_ADJOINING_SECONDS = 0.05


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    speaker: str | None = None


def read_srt(text: str) -> Timelines:
    """Cues are found by their times, so a missing or a stray blank line does no harm."""
    lines = [line.strip() for line in text.split("\n")]
    cues: list[_Cue] = []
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
            raise BadLine(number + bool(next_line), f"the times of cue {line} should follow its number. Mend the cue.")
        elif not cues:
            raise BadLine(number, "an SRT file begins with a cue's number and its times. Remove what comes before.")
        else:
            cues[-1].lines.append(line)
    return _timelines(cues, lambda line: _SRT_MARKUP.sub("", line))


def read_vtt(text: str) -> Timelines:
    lines = [line.strip() for line in text.split("\n")]
    first = next((number for number, line in enumerate(lines, 1) if line), 1)
    if not lines[first - 1].startswith("WEBVTT"):
        raise BadLine(first, "a WebVTT file begins with WEBVTT. Add that line, or name the file .srt if it is one.")
    cues: list[_Cue] = []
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
    voiced = [cue._replace(speaker=_only_voice(cue)) for cue in cues]
    return _timelines(voiced, lambda line: html.unescape(_VTT_MARKUP.sub("", line)))


def _cue_at(number: int, line: str, example: str) -> _Cue:
    found = _TIMES.fullmatch(line)
    if found is None:
        raise BadLine(number, f"a cue's times are written as {example}. Mend them.")
    start = _seconds(*found.groups()[:4])
    end = _seconds(*found.groups()[4:])
    if end < start:
        raise BadLine(number, f"this cue ends at {end:g} s, before it starts at {start:g} s. Correct its times.")
    return _Cue(start, end, [])


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    whole = int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)
    return round(whole + float(f"0.{fraction or 0}"), DIGITS)


def _only_voice(cue: _Cue) -> str | None:
    voices = {html.unescape(name).strip() for line in cue.lines for name in _VOICE.findall(line)}
    return voices.pop() if len(voices) == 1 else None


def _timelines(cues: list[_Cue], without_markup: Callable[[str], str]) -> Timelines:
    plain = []
    for cue in sorted(cues, key=lambda cue: cue[:2]):
        lines = (" ".join(without_markup(line).split()) for line in cue.lines)
        plain.append(cue._replace(lines=list(filter(None, lines))))
    if _are_rolling(plain):
        plain = _unrolled(plain)
    segments = [segment(cue.start, cue.end, " ".join(cue.lines), cue.speaker) for cue in plain]
    return {SEGMENTS: in_time_order(segments)}


def _are_rolling(cues: list[_Cue]) -> bool:
    """Whether cues show the line before again, above their own. Elsewhere a repeated line was said twice."""
    repeating = [cue for before, cue in pairwise(cues) if _repeated_lines(before, cue)]
    return any(map(_is_flash, repeating)) or len(repeating) >= max(2, len(cues) / 2)


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Each cue with its new lines alone. Those that have none are left out."""
    later = [cue._replace(lines=cue.lines[_repeated_lines(before, cue) :]) for before, cue in pairwise(cues)]
    return [cue for cue in (cues[0], *later) if cue.lines]


def _repeated_lines(before: _Cue, cue: _Cue) -> int:
    """How many of the cue's first lines are the last lines of the one before."""
    if cue.start > before.end + _ADJOINING_SECONDS:
        return 0
    most = len(cue.lines) if _is_flash(cue) else len(cue.lines) - 1
    return next((count for count in range(most, 0, -1) if cue.lines[:count] == before.lines[-count:]), 0)


def _is_flash(cue: _Cue) -> bool:
    return cue.end - cue.start <= _FLASH_SECONDS
