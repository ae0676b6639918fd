"""Signs that a manifest of an unknown layout has been misread. Each is a warning of `open`, and a finding of `check`.

None is raised about a role that `columns=` or a known layout has decided.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import TOLERANCE_SECONDS, Inspection
from wavefeed.errors import Error
from wavefeed.faults import Fault, Place
from wavefeed.index.values import JSON
from wavefeed.manifests import conversations
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.roles import usual_form
from wavefeed.storage.addresses import is_command
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table

_SAMPLED_ROWS = 8192
_UNIT = r"(_?(time|s|sec|secs|seconds|ms|sample|samples|frame))?"
_LIKE = {
    "start": re.compile(rf"(seg(ment)?_|t_?|time_)?(start|begin|onset|from){_UNIT}|offset_\w+|t0|tmin|xmin"),
    "end": re.compile(rf"(seg(ment)?_|t_?|time_)?(end|stop|finish|to){_UNIT}|t1|tmax|xmax"),
}
_LIKE_TEXT = re.compile(r"(\w+_)?(te?xt|transcript(ion)?|sentence|words|utterance)(_(?!file|path|id|len|lang)\w+)?")
_NO_TRANSCRIPTS = re.compile(r"original_text|(previous|prompt|question|context|description)\w*")
_SURELY_TEXT = ("transcript", "transcription", "sentence", "wrd")
_TELLS_ROWS_APART = re.compile(r"prompt|question|instruction|caption|messages|task|lang|channel|^q$")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LEAST_NUMBERS = 5
_ROWS_FOR_EACH_CLASS = 5
_LEAST_ROWS_FOR_CLASSES = 20
_MOST_CLASSES = 64
_LEAST_SHARED = 0.25
_LEAST_COUNT = 1000  # of samples or milliseconds
_A_DAY = 86_400


def find_misreadings(table: Table) -> list[Fault]:
    """Return what the first rows show. Each fault's kind is that of its finding."""
    sample = _Sample(table)
    signs = [("unread_transcripts", cause) for cause in sample.unread_transcripts()]
    signs += [("doubtful_text", cause) for cause in sample.doubtful_text()]
    for kind, causes in (
        ("unused_times", sample.unused_times),
        ("times_not_in_seconds", sample.other_units),
        ("file_in_several_rows", sample.shared_files),
    ):
        if cause := next(causes(), None):
            signs.append((kind, cause))
            break  # the others follow from the same fault
    return [Fault(Place(table.origin.name, 1), cause, kind) for kind, cause in signs]


class _Sample:
    """The first rows of a table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._declared = table.origin.summary.declared
        self._others = [name for name in table.listed if name not in ("id", "audio", "text", "start", "duration")]

    def unread_transcripts(self) -> Iterator[str]:
        table = self._table
        if (
            "text" in (*self._declared, *table.columns)
            or SEGMENTS in table.columns
            or conversations.may_be_among(table.columns)
        ):
            return
        if table.origin.summary.unread_transcripts:
            yield table.origin.summary.unread_transcripts
            return
        for name in self._others if "audio" in table.columns and "caption" not in table.columns else ():
            is_like = _LIKE_TEXT.fullmatch(usual_form(name)) and not _NO_TRANSCRIPTS.fullmatch(name)
            if is_like and any(isinstance(value, str) and not _NUMBER.fullmatch(value) for value in self._values(name)):
                yield f"it has no text, but has {name!r}. Pass columns={{'text': {name!r}}}, or None for no text."
                return

    def doubtful_text(self) -> Iterator[str]:
        summary = self._table.origin.summary
        texts = list(filter(None, self._values("text")))
        if "text" in (*self._declared, *summary.inferred) or not texts or self._table.prepared:
            return
        name = next(iter(summary.roles.get("text", ())), "text")
        distinct = set(texts)
        are_few = (
            len(texts) >= max(_LEAST_ROWS_FOR_CLASSES, _ROWS_FOR_EACH_CLASS * len(distinct))
            and len(distinct) <= _MOST_CLASSES
        )
        if len(texts) >= _LEAST_NUMBERS and all(map(_NUMBER.fullmatch, distinct)):
            what = "only numbers"
        elif are_few and not any(" " in text for text in distinct) and not self._is_spoken_word(name):
            what = f"single words, of which only {len(distinct)} differ"
        else:
            return
        yield (
            f"its text, from {name!r}, is {what}, such as {texts[0]!r}. If that is a class or a speaker, name the "
            f"transcripts with columns={{'text': NAME}}, or pass None for none. If it is right, pass {name!r}."
        )

    def _is_spoken_word(self, name: str) -> bool:
        """Whether a few words are meant as transcripts, as in a corpus of commands."""
        pairs = zip(self._values("text"), self._values("audio"), strict=False)
        in_paths = name == "text" and all(text and path and text.lower() in path.lower() for text, path in pairs)
        return in_paths or usual_form(name) in _SURELY_TEXT

    def unused_times(self) -> Iterator[str]:
        roles = self._table.origin.summary.roles
        if (
            self._table.origin.summary.known_as
            or "audio" not in self._table.columns
            or {"start", "end"} & {*self._declared}
        ):
            return
        used = {role: next(iter(roles.get(role, ())), None) for role in _LIKE}
        unused = {role: self._unused_like(role, used) for role in _LIKE}
        if unused["start"] and used["start"] == "offset" and not used["end"] and not roles["duration"]:
            choice = {"start": unused["start"], "end": "offset"}  # as an event's onset and offset are
        elif used["start"] and (used["end"] or self._agrees_with_duration(unused["end"])):
            return
        elif not used["start"] and "start" in self._table.columns and not used["end"]:
            return  # it was given one later
        else:
            choice = {role: name for role in _LIKE if not used[role] and (name := unused[role])}
        if choice and (used["start"] or used["end"] or self._are_within_files(choice)):
            names = " and ".join(repr(name) for name in choice.values())
            yield (
                f"{names} may say where a row lies in its file, but that is not used. If so, pass columns={choice!r}. "
                "If the clips are cut already, pass columns={'start': None}."
            )

    def _unused_like(self, role: str, used: dict[str, str | None]) -> str | None:
        names = (name for name in self._others if _LIKE[role].fullmatch(usual_form(name)) and name not in used.values())
        return next((name for name in names if any(self._numbers(name))), None)

    def _agrees_with_duration(self, end: str | None) -> bool:
        """Whether an unused end adds nothing to the start and the duration."""
        rows = zip(self._numbers("start"), self._numbers("duration"), self._numbers(end or ""), strict=False)
        return all(duration and abs(start + duration - stop) <= TOLERANCE_SECONDS for start, duration, stop in rows)

    def _are_within_files(self, times: dict[str, str]) -> bool:
        """Whether times are of the rows' own files, and not of a source that those were cut from."""
        starts, ends = (self._numbers(times.get(role, "")) for role in _LIKE)
        paths = self._values("audio")
        if len(set(zip(paths, starts or ends, strict=False))) > len(set(paths)):
            return True
        if not ends:
            return False
        number = max(range(len(ends)), key=ends.__getitem__)
        header = self._header(number)
        seconds = ends[number] - (starts[number] if starts else 0)
        return header is not None and seconds + 1 < header.seconds >= ends[number] - TOLERANCE_SECONDS

    def other_units(self) -> Iterator[str]:
        starts, durations = self._numbers("start"), self._numbers("duration")
        ends = [start + duration for start, duration in zip(starts, durations, strict=False)]
        if not ends or max(ends) < _LEAST_COUNT or not all(start.is_integer() for start in starts):
            return
        number = max(range(len(ends)), key=ends.__getitem__)
        are_all_counts = all(map(float.is_integer, durations)) and not 0 < max(durations) < _LEAST_COUNT / 10
        if not are_all_counts and starts[number] < _LEAST_COUNT:
            return
        header = self._header(number)
        if ends[number] <= (header.seconds + 1 if header else _A_DAY):
            return
        rate = header.rate if header else 16_000
        if are_all_counts:
            remedy = f"If its times are samples, pass time_rate={rate}; if they are milliseconds, time_rate=1000."
        else:
            remedy = f"If its starts are samples, use corpus.with_columns(start=lambda row: row['start'] / {rate})."
        of_file = f", but its file lasts {header.seconds:.2f} s" if header else ""
        yield f"the row at line {self._table.place(number).line} reaches to {ends[number]:,.0f} s{of_file}. {remedy}"

    def shared_files(self) -> Iterator[str]:
        table = self._table
        is_explained = any(_TELLS_ROWS_APART.search(name.lower()) for name in self._others)
        if is_explained or table.origin.summary.known_as or "start" in (*self._declared, *table.columns):
            return
        paths = self._values("audio")
        if len(set(paths)) == len(paths):
            return
        texts = defaultdict(set)
        for path, text in zip(paths, self._values("text"), strict=False):
            if path and text:
                texts[path].add(text)
        shared = {path: len(found) for path, found in texts.items() if len(found) > 1}
        if sum(shared.values()) >= max(2, _LEAST_SHARED * len(paths)):
            path = max(shared, key=shared.__getitem__)
            yield (
                f"{shared[path]:,} rows with different texts each take all of {path}. If they are segments, name their "
                "times with columns={'start': NAME, 'end': NAME}. If they are meant so, pass columns={'start': None}."
            )

    def _header(self, number: int) -> Inspection | None:
        """That of a row's whole file, if it is at hand."""
        if not self._table.origin.is_slow:
            with suppress(Error):
                location = Row(self._table, number).clip().location
                return None if is_command(location) else Clip(location).inspected()
        return None

    def _values(self, name: str) -> list[Any]:
        """A column's plain values, unless a function computes them."""
        column = self._table.fields[name].column.mapped() if name in self._table.fields else None
        return [] if column is None or column.type == JSON else list(column[:_SAMPLED_ROWS].to_pylist())

    def _numbers(self, name: str) -> list[float]:
        """The same with 0 for a missing value. It is empty unless all are numbers."""
        try:
            return [float(value or 0) for value in self._values(name)]
        except ValueError:
            return []
