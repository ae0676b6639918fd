"""Times that were not read, or that are not seconds."""

import re
from collections import defaultdict
from itertools import permutations
from statistics import median

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.manifests.roles import normalized_name
from wavefeed.opening.misreadings.sample import Misreading, Sample

_UNIT = r"(_?(time|s|sec|secs|seconds|ms|sample|samples|frame))?"
_NAME_PATTERNS = {
    "start": re.compile(rf"(seg(ment)?_|t_?|time_)?(start|begin|onset|from){_UNIT}|offset_\w+|t0|tmin|xmin"),
    "end": re.compile(rf"(seg(ment)?_|t_?|time_)?(end|stop|finish|to){_UNIT}|t1|tmax|xmax"),
}
_TELLS_ROWS_APART = re.compile(r"prompt|question|instruction|caption|messages|task|lang|channel|^q$")
_MIN_SHARED_FRACTION = 0.25  # of the rows
_LONG_SECONDS = 10
_MIN_TEXT_BYTES_PER_SECOND = 4  # speech has about 15
_MIN_COUNT = 1000  # of samples or milliseconds
_USUAL_MILLISECONDS = (300, 30_000)
_DAY_SECONDS = 86_400


def find_unused_times(sample: Sample) -> Misreading | None:
    """Find columns that look like a segment's start or end, but were not given that role."""
    columns = sample.table.columns
    if sample.summary.known_as or "audio" not in columns or {"start", "end"} & {*sample.summary.declared}:
        return None
    used = {role: sample.name_of(role) for role in _NAME_PATTERNS}
    found = {role: _unused_column_for(sample, role, used) for role in _NAME_PATTERNS}
    has_duration = sample.name_of("duration") is not None
    choice: dict[str, str | None]
    if found["start"] and used["start"] == "offset" and not used["end"] and not has_duration:
        choice = {"start": found["start"], "end": "offset"}  # as an event's onset and offset are
        starts, ends = sample.numbers(found["start"]), sample.numbers("start")
    elif not used["start"] and "start" in columns and not used["end"]:
        return None  # the start was added after indexing
    else:
        choice = {role: name for role, name in found.items() if name and not used[role]}
        starts = sample.numbers(choice.get("start", "start" if used["start"] else None))
        ends = sample.numbers(choice.get("end", used["end"]))
    spans = [end - start for start, end in zip(starts, ends, strict=False)]
    pairs = zip(spans, sample.numbers("duration"), strict=False)
    agrees = not has_duration or all(abs(span - duration) <= TOLERANCE_SECONDS for span, duration in pairs)
    if not choice or (used["start"] and (used["end"] or (has_duration and agrees))):
        return None
    paths = sample.values("audio")
    is_certain = any(used.values()) or len(set(zip(paths, starts or ends, strict=False))) > len(set(paths))
    if not is_certain and not _are_within_file(sample, starts, ends):
        return None
    fix = choice if agrees else choice | {"duration": None}
    return Misreading(
        "unused_times",
        f"{' and '.join(map(repr, choice.values()))} may hold segment times, but the rows ignore them. "
        f"Pass columns={fix!r}. If the rows are right as they are, pass columns={{'end': None}}.",
        choice if is_certain and agrees and min(spans, default=0) > 0 else {},
    )


def _unused_column_for(sample: Sample, role: str, used: dict[str, str | None]) -> str | None:
    names = (
        name
        for name in sample.others
        if _NAME_PATTERNS[role].fullmatch(normalized_name(name)) and name not in used.values()
    )
    return next((name for name in names if any(sample.numbers(name))), None)


def _are_within_file(sample: Sample, starts: list[float], ends: list[float]) -> bool:
    """Return whether the times are of the rows' own files, and not of a source that those were cut from."""
    if not ends:
        return False
    number = max(range(len(ends)), key=ends.__getitem__)
    header = sample.header(number)
    seconds = ends[number] - (starts[number] if starts else 0)
    return header is not None and seconds + 1 < header.seconds >= ends[number] - TOLERANCE_SECONDS


def find_wrong_unit(sample: Sample) -> Misreading | None:
    """Find times that are samples or milliseconds. The median row decides, so one mistyped time is only a bad row."""
    starts, durations = sample.numbers("start"), sample.numbers("duration")
    ends = [start + duration for start, duration in zip(starts, durations, strict=False)]
    if not ends or max(ends) < _MIN_COUNT or not all(start.is_integer() for start in starts):
        return None
    by_end = sorted(range(len(ends)), key=ends.__getitem__)
    number = by_end[(len(ends) - 1) // 2]
    are_all_counts = all(map(float.is_integer, durations)) and not 0 < max(durations) < _MIN_COUNT / 10
    if not are_all_counts and (starts[number] < _MIN_COUNT or "start" in sample.summary.declared):
        return None
    header = sample.header(number) if are_all_counts or not sample.table.origin.is_slow else None
    if ends[number] <= (2 * header.seconds + 1 if header else _DAY_SECONDS if are_all_counts else 10 * _DAY_SECONDS):
        return None
    rate = header.rate if header else 16_000
    if are_all_counts:
        fix = f"If its times are samples, pass time_rate={rate}; if they are milliseconds, time_rate=1000."
    else:
        fix = (
            f"If its starts are samples, pass columns={{'start': {sample.name_of('start')!r}}}, and use "
            f"corpus.with_columns(start=lambda row: row['start'] / {rate})."
        )
    longest = sample.header(by_end[-1]) if header and are_all_counts else None
    fills_file = longest and 0.5 < ends[by_end[-1]] / 1000 / (longest.seconds + TOLERANCE_SECONDS) <= 1
    are_milliseconds = fills_file and _USUAL_MILLISECONDS[0] <= median(durations) <= _USUAL_MILLISECONDS[1]
    of_file = f", but its file lasts {header.seconds:.2f} s" if header else ""
    return Misreading(
        "times_not_in_seconds",
        f"the row at line {sample.table.place(number).line} ends at {ends[number]:,.0f} s{of_file}. {fix}",
        time_rate=1000 if are_milliseconds else None,
    )


def find_shared_files(sample: Sample) -> Misreading | None:
    """Find rows that each take a whole file, but seem to be segments of it.

    Annotators and captions may share a file. Segments have far too little text for the file, or two columns of times.
    """
    summary = sample.summary
    is_explained = any(_TELLS_ROWS_APART.search(name.lower()) for name in sample.others)
    if is_explained or summary.known_as or {"start", "end"} & {*summary.declared} or "start" in sample.table.columns:
        return None
    paths = sample.values("audio")
    if len(set(paths)) == len(paths):
        return None
    by_file = defaultdict[str, dict[str, int]](dict)
    for number, (path, text) in enumerate(zip(paths, sample.values("text"), strict=False)):
        if path and text:
            by_file[path][text] = number
    counts = [len(texts) for texts in by_file.values() if len(texts) > 1]
    if sum(counts) < max(2, _MIN_SHARED_FRACTION * len(paths)):
        return None
    path, texts = max(by_file.items(), key=lambda item: len(item[1]))
    numbers = list(texts.values())
    if not (header := sample.header(numbers[0])):
        return None
    names = _span_columns(sample, numbers, header.seconds)
    are_captions = len(counts) > 1 and len(set(counts[:-1])) == 1 and header.seconds <= 6 * _LONG_SECONDS
    is_sparse = median(len(text.encode()) for text in texts) < _MIN_TEXT_BYTES_PER_SECOND * header.seconds
    if not names and not (len(texts) > 2 and header.seconds >= _LONG_SECONDS and is_sparse and not are_captions):
        return None
    start, end = map(repr, names) if names else ("NAME", "NAME")
    return Misreading(
        "file_in_several_rows",
        f"{len(texts):,} rows with different texts each take all of {path}. If they are segments, pass "
        f"columns={{'start': {start}, 'end': {end}}}. If that is intended, pass columns={{'start': None}}.",
    )


def _span_columns(sample: Sample, numbers: list[int], seconds: float) -> tuple[str, str] | None:
    """Return two columns that, as start and end, would put these rows in sequence through most of their file."""
    columns = {name: [values[n] for n in numbers] for name in sample.others if (values := sample.numbers(name))}
    for start, end in permutations(columns, 2):
        spans = sorted(zip(columns[start], columns[end], strict=True))
        times = [time for span in spans for time in span]
        if (
            times == sorted(times)
            and all(a < b for a, b in spans)
            and 0.5 < times[-1] / (seconds + TOLERANCE_SECONDS) <= 1
        ):
            return start, end
    return None
