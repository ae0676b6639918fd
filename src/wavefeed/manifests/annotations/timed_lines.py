"""Text files with times on each line: Audacity's labels, ELAN's export, HTK's .lab, and Whisper's tables and output."""

import re
from collections import defaultdict

from wavefeed.manifests.annotations import tiers
from wavefeed.manifests.annotations.cues import Cue, segments_from_cues
from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, BadLine, Segment, Timelines, segment
from wavefeed.manifests.annotations.subtitles import clock_seconds

_CLOCK = r"\d+:\d\d(?::\d\d)?[.,]\d+"
_DECIMAL = r"\d+[.,]\d+"
_NUMBER = r"\d+(?:[.,]\d+)?"
_TEXT = r"(?P<text>.*)"
_HEADER = re.compile(r"start([\t,])end\1(speaker\1)?text", re.IGNORECASE)
_UNAMBIGUOUS_FORMS = [  # one line is enough to recognise these
    re.compile(rf"(?P<start>{_NUMBER})\t(?P<end>{_NUMBER})(?:\t{_TEXT})?"),
    re.compile(rf"\[?(?P<start>{_CLOCK}|{_DECIMAL}s) ?(?:--?>|-|\s) ?(?P<end>{_CLOCK}|{_DECIMAL}s)\]?\s+{_TEXT}"),
    re.compile(rf"(?P<start>\d+\.\d{{3,}}) +(?P<end>\d+\.\d{{3,}}) +{_TEXT}"),
]
_SPACED = re.compile(rf"(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})\s+{_TEXT}")
_WHOLE_FILE = re.compile(r"0\s+\d{4,}\s+(.*)")
_ELAN = re.compile(rf"[^\t]+\t(?:[^\t]*\t)??(?:(?:{_CLOCK}|{_DECIMAL})\t){{2,}}[^\t]*")
_HTK_RATE = 10_000_000
_MIN_TIME_COUNT = 1000

_Lines = list[tuple[int, str]]


def without_timit_prefix(text: str) -> str:
    """Return a transcript without the two sample numbers that TIMIT puts before it."""
    found = _WHOLE_FILE.fullmatch(text)
    return found[1] if found else text


def read_timed_lines(text: str, suffix: str, time_rate: float, tier: str | None) -> Timelines | None:
    """Return the lines' timelines, or None for text without times. Integer times count `time_rate` per second."""
    lines = [(number, line.strip(" ")) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not line.startswith("\\\t")]  # Audacity's frequency ranges
    if not lines:
        return None
    first = lines[0][1]
    if header := _HEADER.fullmatch(first):
        speaker = f"(?P<speaker>[^{header[1]}]*){header[1]}" if header[2] else ""
        body = _TEXT if header[1] == "\t" else r'"?(?P<text>.*?)"?'
        form = re.compile(f"(?P<start>{_NUMBER}){header[1]}(?P<end>{_NUMBER}){header[1]}{speaker}{body}")
        return _of_form(lines[1:], form, time_rate if time_rate != 1 else 1000, is_csv=header[1] == ",")
    if form_found := next((form for form in _UNAMBIGUOUS_FORMS if form.fullmatch(first)), None):
        return _of_form(
            lines, form_found, 1000 if time_rate == 1 and suffix == "tsv" else _rate(lines, suffix, time_rate)
        )
    if _ELAN.fullmatch(first) and suffix != "csv":
        return _of_elan(lines, tier)
    spaced = [_SPACED.fullmatch(line) for _, line in lines]
    if not all(spaced) or (len(lines) == 1 and (suffix != "lab" or not first.startswith("0"))):
        return None
    times = [float(found[name].replace(",", ".")) for found in spaced if found for name in ("start", "end")]
    are_whole = all(time.is_integer() for time in times) and "." not in first.split()[1]
    if times != sorted(times) or (are_whole and times[-1] < _MIN_TIME_COUNT):
        return None
    return _of_form(lines, _SPACED, _rate(lines, suffix, time_rate))


def _rate(lines: _Lines, suffix: str, time_rate: float) -> float:
    """Return the units per second of integer times. HTK's unit is 100 ns, and its times are whole frames."""
    times = [time for _, line in lines for time in line.split()[:2]]
    if time_rate != 1 or not all(map(str.isdecimal, times)) or max(map(int, times)) < _MIN_TIME_COUNT:
        return time_rate
    if suffix == "lab" and max(map(int, times)) >= _HTK_RATE / 10 and all(int(time) % 100 == 0 for time in times):
        return _HTK_RATE
    raise BadLine(
        lines[0][0],
        "these labels have times in an unknown unit. Pass time_rate=16000 for samples at that sample rate, "
        "time_rate=1000 for milliseconds, or time_rate=10000000 for HTK's unit of 100 ns.",
    )


def _of_form(lines: _Lines, form: re.Pattern[str], rate: float, *, is_csv: bool = False) -> Timelines:
    matches = [(number, form.fullmatch(line)) for number, line in lines]
    are_whole = all(found["start"].isdecimal() and found["end"].isdecimal() for _, found in matches if found)
    cues = []
    for number, found in matches:
        if found is None:
            raise BadLine(
                number, "the other lines begin with a start and an end time, and this one does not. Add them."
            )
        start, end = _span(number, found["start"], found["end"], rate if are_whole else 1)
        text = re.sub(r'\\"|""', '"', found["text"]) if is_csv else found["text"] or ""
        cues.append(Cue(start, end, [text], found.groupdict().get("speaker") or None))
    return {SEGMENTS: segments_from_cues(cues)}


def _span(line: int, start: str, end: str, rate: float = 1) -> tuple[float, float]:
    first, last = (round(clock_seconds(time.removesuffix("s")) / rate, DIGITS) for time in (start, end))
    if last < first:
        raise BadLine(line, f"this label ends at {last:g} s, before it starts at {first:g} s. Correct its times.")
    return first, last


def _of_elan(lines: _Lines, chosen: str | None) -> Timelines:
    """Parse ELAN's export.

    A line has the tier, an optional participant, the start, end and duration in one or more forms, and the annotation.
    """
    by_tier = defaultdict[str, list[Segment]](list)
    for number, line in lines:
        if not _ELAN.fullmatch(line):
            raise BadLine(
                number, "the other lines have a tier, times and an annotation, and this one does not. Correct it."
            )
        tier, *middle, text = line.split("\t")
        times = [field for field in middle if re.fullmatch(_CLOCK, field)]
        times = times if len(times) > 1 else [field for field in middle if re.fullmatch(_DECIMAL, field)]
        participant = None if re.fullmatch(f"{_CLOCK}|{_DECIMAL}|", middle[0]) else middle[0]
        if len(times) > 1 and text.strip():
            by_tier[tier].append(segment(*_span(number, times[0], times[1]), " ".join(text.split()), participant))
    return tiers.timelines_of(list(by_tier.items()), chosen)
