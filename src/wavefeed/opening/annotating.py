"""Giving a corpus's rows their segments: from the files that `annotations=` names, or from a column of another name."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from wavefeed.errors import Error, SettingError, warn
from wavefeed.faults import BadLinesWarning, Fault, Place, error_at
from wavefeed.index.cache import Sources, cached_index
from wavefeed.index.column_file import notes_of, write_columns
from wavefeed.index.schema import VERSION
from wavefeed.index.values import JSON, to_array
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.beside import is_annotation, splits_of
from wavefeed.manifests.annotations.files import REGIONS, SUFFIXES, format_of, records_in, timelines_in
from wavefeed.manifests.annotations.segment import SEGMENTS, BadLine, Timelines, has_text, within
from wavefeed.manifests.chunk import columns_of, in_chunks, listed
from wavefeed.storage.access import Access
from wavefeed.storage.cache import cache_folder, key_of
from wavefeed.storage.paths import AnyPath, address_of, content_of, expanded, files_under
from wavefeed.tables.column import ArrowFile
from wavefeed.tables.field import Field
from wavefeed.tables.row import Row, blame
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.segment_file import SegmentLists

Given = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
_SAMPLED_ROWS = 8
_MATCHED_BY = ("id", "audio", "recording", "start", "channel")


@dataclass(frozen=True)
class Annotations:
    """The setting `annotations=`, checked."""

    ending: str | None = ""
    """How the files to read beside each recording end. "" takes any, and None none."""
    files: tuple[tuple[str, AnyPath], ...] = ()
    """Other files to read, each with its path below the folder that was given, or else with its name."""

    @classmethod
    def checked(cls, given: Given, access: Access) -> "Annotations":
        if given is None:
            return cls()
        items: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(item, str | os.PathLike) for item in items):
            raise SettingError(f"annotations must be a path or a list of paths, not {given!r}.")
        ending = ""
        files: list[tuple[str, AnyPath]] = []
        for item in map(os.fspath, items):
            if item.startswith(".") and "/" not in item and _is_readable(item) and not os.path.exists(item):
                ending = item[1:].lower()
            else:
                files += (file for path in expanded(item, access) for file in _files_at(path))
        has_segments = any(format_of(name) != REGIONS for name, _ in files)
        if ending and has_segments:
            raise SettingError(f"annotations= names both files and the ending '.{ending}'. Give one or the other.")
        return cls(None if has_segments else ending, tuple(files))


def _is_readable(name: str) -> bool:
    return is_annotation(name) or format_of(name) == "json"


def _files_at(path: AnyPath) -> list[tuple[str, AnyPath]]:
    kinds = ", ".join(f".{suffix}" for suffix in (*SUFFIXES, "json"))
    if path.is_dir():
        files = files_under(path)
        names = list(filter(is_annotation, files)) or list(filter(_is_readable, files))
        if not names:
            raise SettingError(f"{path}: this folder holds no annotations. Their names end in {kinds}.")
        return [(name, files[name]) for name in names]
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if not _is_readable(path.name):
        raise SettingError(f"{path}: an annotation file is known by its suffix. Give it one of {kinds}.")
    return [(path.name, path)]


def with_segments_in(table: Table, column: str, *, is_chosen: bool) -> Table:
    """`table` with the lists in `column` as its segments. It warns if all the text lies there under other names."""
    if column not in table.names:
        if is_chosen:
            columns = ", ".join(map(repr, table.columns))
            raise SettingError(
                f"{table.origin.name}: columns= names {column!r} as the segments, but there are {columns}."
            )
        return table
    lists = table.column(table.names[column])
    if getattr(lists.mapped(), "type", None) != JSON:
        return table
    if not is_chosen and "text" not in table.columns:
        values = [lists.at(number) for number in range(min(table.size, _SAMPLED_ROWS))]
        if any(has_text(value) and "start" not in value[0] for value in values):
            warn(
                f"{table.origin.name}: its rows are whole recordings, whose text is in their segments. Call "
                ".segments() or .windows() on the corpus, or pass columns={'segments': 'segments'} to keep them whole."
            )
    segments = Field(SegmentLists(lists), aliases=table.fields[SEGMENTS].aliases if column == SEGMENTS else ())
    return table.with_fields({SEGMENTS: segments}, keep_replaced=table.names[column] != SEGMENTS)


def annotated(tables: list[Table], annotations: Annotations, encoding: str, *, skip: bool) -> list[Table]:
    """The tables with what these files say about their rows. It warns of recordings that no row has."""
    read = _Read(annotations, encoding, skip)
    paths = [path for _, path in annotations.files]
    results = []
    unused: list[set[str]] = []
    faults: list[Fault] = []
    for table in tables:
        names = [[name, address_of(path)] for name, path in annotations.files]
        folder = cache_folder() / key_of(VERSION, View([table]).digest(_MATCHED_BY), names, encoding, skip)
        file = ArrowFile(cached_index(folder, Sources(paths), partial(read.write, table=table)))
        notes = notes_of(file.contents)
        unused.append(set(notes["unused"]))
        faults = [Fault(Place(**fault["place"]), fault["cause"]) for fault in notes["faults"]]
        columns = {name: column for name, column in file.columns().items() if name != _NUMBER}
        fields = {name: Field(SegmentLists(column) if name == SEGMENTS else column) for name, column in columns.items()}
        results.append(table.with_fields(fields, keep_replaced=True))
    if nowhere := sorted(set.intersection(*unused)):
        warn(
            f"{paths[0]}: annotated recordings that the corpus lacks: {len(nowhere):,}, such as {nowhere[0]!r}. A name "
            "must be a row's id, its recording, or its audio file's name without the suffix."
        )
    if faults:
        message = (
            f"Bad lines of annotations: {len(faults):,}. Their recordings have no segments. The first: {faults[0]}"
        )
        warn(message, BadLinesWarning)
        summary = results[0].origin.summary
        summary = replace(summary, faults=[*summary.faults, *faults], skipped=summary.skipped + len(faults))
        results[0] = results[0].with_origin(summary=summary)
    return results


_NUMBER = "wavefeed:number"  # so that the file has its rows even if it has no other column


class _Read:
    """What some annotation files say. They are parsed only if a table's columns are not in the cache."""

    def __init__(self, annotations: Annotations, encoding: str, skip: bool) -> None:
        self._files = annotations.files
        self._has_segments = annotations.ending is None
        self._encoding = encoding
        self._skip = skip
        self._faults: list[Fault] = []

    def write(self, out: BinaryIO, table: Table) -> None:
        """Write the columns for the rows of `table`."""
        owners: dict[str, str] = {}
        notes: dict[str, Any] = {}

        def batches() -> Iterator[dict[str, pa.Array]]:
            rows = ((number, self._columns_of(Row(table, number), owners)) for number in range(table.size))
            for numbers, some in in_chunks(rows):
                columns = {name: to_array(listed(values)) for name, values in columns_of(some).items()}
                yield {_NUMBER: pa.array(np.array(numbers))} | columns
            notes["unused"] = sorted(self._by_name.keys() - owners.keys())
            notes["faults"] = list(map(asdict, self._faults))

        write_columns(out, batches(), notes)

    def _columns_of(self, row: Row, owners: dict[str, str]) -> dict[str, Any]:
        """What is said about one row. `owners` holds the audio that each name has been found to stand for."""
        audio = row.stated("audio")
        path = PurePosixPath((audio or "").partition("?")[0])
        stems = [row.id.rpartition(".")[0], row.get("recording"), path.stem, path.name]
        name = next((stem for stem in (row.id, *stems) if isinstance(stem, str) and stem in self._by_name), None)
        timelines: dict[str, Any] = {SEGMENTS: None} if self._has_segments else {}
        if name is None:
            return timelines
        with blame(row):
            if owners.setdefault(name, audio) != audio:
                raise Error(
                    f"the annotations of {name!r} could be of this row's audio, or of {owners[name]}. Name the "
                    "recordings by the rows' ids, or open the files apart."
                )
            start = row.stated("start")
            channel = row.stated("channel")
            for column, items in self._by_name[name].items():
                items = [item for item in items if channel is None or item.get("channel", channel) == channel]
                is_of_the_file = start is not None and name != row.id
                timelines[column] = within(items, start, row.duration) if is_of_the_file else items
        return (
            timelines if self._has_segments else {name: items for name, items in timelines.items() if name != SEGMENTS}
        )

    @cached_property
    def _by_name(self) -> dict[str, Timelines]:
        records = []
        by_name: dict[str, Timelines] = {}
        origins = defaultdict[str, list[AnyPath]](list)
        spoilt = set()
        for name, path in self._files:
            format = format_of(name)
            stem = list(splits_of(name))[-1 if format in ("srt", "vtt") else 0][0]
            try:
                if format not in nist.FORMATS:
                    by_name[stem] = timelines_in(content_of(path), format, self._encoding)
                    origins[stem].append(path)
                    continue
                for record in records_in(content_of(path), format, self._encoding):
                    if isinstance(record, BadLine):
                        spoilt.add(self._report(path, record))
                    else:
                        records.append((format, record))
            except BadLine as bad:
                self._report(path, bad)
        formats = {format for format, _ in records} - {REGIONS}
        twice = next((paths for paths in origins.values() if len(paths) > 1), None)
        if twice or len(formats) + bool(by_name) > 1:
            which = " and ".join(map(str, twice)) if twice else "files of several formats"
            raise SettingError(f"annotations= names {which}, and each would give the segments. Name one kind.")
        for name, timelines in nist.timelines_by_recording(record for _, record in records).items():
            by_name[name] = timelines | by_name.get(name, {})
        return {name: timelines for name, timelines in by_name.items() if name not in spoilt}

    def _report(self, path: AnyPath, bad: BadLine) -> str | None:
        """Raise or keep a fault, and give the recording that it spoils."""
        if not self._skip:
            raise error_at(path, bad.line, bad.cause) from None
        self._faults.append(Fault(Place(str(path), bad.line), bad.cause))
        return bad.recording
