"""NIST's RTTM, STM, CTM and UEM. A file has one record per line, in any order, and may cover many recordings."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from wavefeed.manifests.annotations.segment import (
    DIGITS,
    SEGMENTS,
    UNANNOTATED,
    BadLine,
    Segment,
    Timelines,
    in_time_order,
    segment,
)

_OTHER_RTTM_TYPES = {"SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT"}
_OTHER_RTTM_TYPES |= {"IP", "SU", "CB", "A/P"}
_NOT_TO_TRAIN_ON = {"ignore_time_segment_in_scoring", "inter_segment_gap"}
_STM_LABELS = re.compile(r"<([^\s,]*,\S*|\w{0,2})>")  # such as <o,f0,male> or <NA>, but not the word <unk>
_NONE = "<NA>"


class RecordKind(Enum):
    """What a record says about its time span."""

    SPEECH = auto()
    ANNOTATED = auto()
    IGNORED = auto()


class Record(NamedTuple):
    recording: str
    channel: str
    record_kind: RecordKind
    segment: Segment


def _of_rttm(fields: list[str]) -> Record | None:
    if fields[0] in _OTHER_RTTM_TYPES:
        return None
    if fields[0] not in ("SPEAKER", "NOSCORE") or not 8 <= len(fields) <= 10:
        raise ValueError("an RTTM line must be: SPEAKER file channel start duration <NA> <NA> speaker <NA> <NA>")
    kind, recording, channel, start, duration, _, _, speaker, *_ = fields
    record_kind = RecordKind.SPEECH if kind == "SPEAKER" else RecordKind.IGNORED
    turn = segment(*_span_from_duration(start, duration), None, None if speaker == _NONE else speaker)
    return Record(recording, channel, record_kind, turn)


def _of_stm(fields: list[str]) -> Record:
    if len(fields) < 5:
        raise ValueError(
            "an STM line must have the file, channel, speaker, start, end, optional <labels>, and the text"
        )
    recording, channel, speaker, start, end, *words = fields
    labels = {"labels": words.pop(0)[1:-1]} if words and _STM_LABELS.fullmatch(words[0]) else {}
    text = " ".join(words)
    record_kind = (
        RecordKind.SPEECH if _NOT_TO_TRAIN_ON.isdisjoint([speaker.lower(), text.lower()]) else RecordKind.IGNORED
    )
    return Record(recording, channel, record_kind, segment(*_span_from_end(start, end), text, speaker) | labels)


def _of_ctm(fields: list[str]) -> Record:
    """Parse a CTM line. NeMo adds a seventh and an eighth field: the kind of word, and the speaker."""
    if not 5 <= len(fields) <= 8:
        raise ValueError(
            "a CTM line must have the file, channel, start, duration, one word, and an optional confidence"
        )
    recording, channel, start, duration, word, *rest = fields
    speaker = rest[2] if len(rest) == 3 and rest[2] not in (_NONE, "NA") else None
    word_segment = segment(*_span_from_duration(start, duration), word, speaker)
    if rest and rest[0] not in (_NONE, "NA"):
        word_segment["confidence"] = _number(rest[0], "confidence", minimum=-math.inf)
    return Record(recording, channel, RecordKind.SPEECH, word_segment)


def _of_uem(fields: list[str]) -> Record:
    if len(fields) != 4:
        raise ValueError("a UEM line must have the file, channel, start and end")
    recording, channel, start, end = fields
    return Record(recording, channel, RecordKind.ANNOTATED, segment(*_span_from_end(start, end)))


FORMATS: dict[str, Callable[[list[str]], Record | None]] = {
    "stm": _of_stm,
    "ctm": _of_ctm,
    "rttm": _of_rttm,
    "uem": _of_uem,
}


def records_in(text: str, format: str) -> Iterator[Record | BadLine]:
    """Yield each line's record, or a `BadLine` if the line cannot be parsed."""
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.removeprefix("\ufeff").split()  # concatenated files may each have a byte-order mark
        if not fields or fields[0].startswith(";;"):
            continue
        try:
            record = FORMATS[format](fields)
        except ValueError as error:
            recording = fields[1] if format == "rttm" and len(fields) > 1 else fields[0]
            yield BadLine(number, f"{error}. Fix the line.", recording)
        else:
            if record is not None:
                yield record


def timelines_by_recording(records: Iterable[Record]) -> dict[str, Timelines]:
    """Return the timelines of each recording. Segments get a `channel` only if there is speech on several channels."""
    by_recording = defaultdict[str, list[Record]](list)
    names = set()
    for record in records:
        by_recording[record.recording].append(record)
        if record.record_kind == RecordKind.SPEECH:
            names.add(record.channel.upper())
    channels = _channel_numbers(names) if len(names) > 1 else {}
    return {recording: _timelines(group, channels) for recording, group in by_recording.items()}


def _channel_numbers(names: set[str]) -> dict[str, int]:
    """Return each channel's index, from 0. Files count channels from A or from 1, unless they have a channel 0."""
    first = 0 if "0" in names else 1
    numbers = {name: int(name) - first for name in names if name.isdecimal()}
    return numbers | {name: ord(name) - ord("A") for name in names if len(name) == 1 and "A" <= name <= "Z"}


def _timelines(records: list[Record], channels: dict[str, int]) -> Timelines:
    def with_channel(span: Segment, name: str) -> Segment:
        return span | {"channel": channels[name.upper()]} if name.upper() in channels else span

    speech = []
    unannotated = []
    regions = defaultdict[str, list[Segment]](list)
    for _, channel, record_kind, interval in records:
        if record_kind == RecordKind.SPEECH:
            speech.append(with_channel(interval, channel))
        elif record_kind == RecordKind.IGNORED:
            unannotated.append(with_channel({"start": interval["start"], "end": interval["end"]}, channel))
        else:
            regions[channel if channels else ""].append(interval)
    for channel, channel_regions in regions.items():
        name = channel if len(regions) > 1 else ""  # regions that are given for only one channel apply to all
        unannotated += (with_channel(span, name) for span in _outside(channel_regions))
    timelines = {SEGMENTS: in_time_order(speech)}
    if unannotated:
        timelines[UNANNOTATED] = sorted(unannotated, key=lambda span: span["start"])
    return timelines


def _outside(regions: list[Segment]) -> Iterator[Segment]:
    reached = 0.0
    for region in in_time_order(regions):
        if region["start"] > reached:
            yield {"start": reached, "end": region["start"]}
        reached = max(reached, region["end"])
    yield {"start": reached, "end": None}


def _span_from_duration(start: str, duration: str) -> tuple[float, float]:
    seconds = _number(start, "start")
    return seconds, round(seconds + _number(duration, "duration"), DIGITS)


def _span_from_end(start: str, end: str) -> tuple[float, float]:
    times = _number(start, "start"), _number(end, "end")
    if times[1] < times[0]:
        raise ValueError(f"it ends at {end} s, before it starts at {start} s")
    return times


def _number(text: str, name: str, minimum: float = 0) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or number < minimum:
        raise ValueError(f"the {name} must be a number{', 0 or more' if minimum == 0 else ''}, not {text!r}")
    return number
