"""Adding segments to a corpus's rows, from the files that `annotations=` names or from a column."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from wavefeed.errors import Error, SettingError, log_note, warn
from wavefeed.index.cache import Sources, cached_index, folder_for
from wavefeed.index.column_file import notes_of, write_columns
from wavefeed.index.schema import VERSION
from wavefeed.index.values import JSON, to_array
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import (
    REGIONS,
    SUFFIXES,
    AnnotationOptions,
    format_of,
    is_annotation,
    may_have_times,
)
from wavefeed.manifests.annotations.named import NamedFiles
from wavefeed.manifests.annotations.segment import SEGMENTS, Timelines, within
from wavefeed.manifests.chunk import columns_of, in_chunks, listed
from wavefeed.problems import BadLinesWarning, Place, Problem
from wavefeed.storage.access import Access
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import AnyPath, address_of, expanded, files_under, path_of, readers_of_paths
from wavefeed.tables.column import ArrowFile
from wavefeed.tables.field import Field
from wavefeed.tables.row import Row, blame
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.segment_file import SegmentLists

GivenAnnotations = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
_MATCHED_BY = ("id", "audio", "recording", "start", "channel")
_RTTM_COLUMN = "rttm_filepath"  # in NeMo's manifests


@dataclass(frozen=True)
class Annotations:
    """The setting `annotations=`, checked."""

    ending: str | None = ""
    """The name ending of the files to read beside each recording. "" means any ending, and None means no files."""
    files: tuple[tuple[str, AnyPath], ...] = ()
    """Other files to read. Each has its path relative to the given folder, or else its name."""
    column: str | None = None
    """The column in which each row names one of `files`. The files are then listed by address."""

    @classmethod
    def checked(cls, given: GivenAnnotations, access: Access) -> "Annotations":
        if given is None:
            return cls()
        items: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(item, str | os.PathLike) for item in items):
            raise SettingError(f"annotations must be a path or a list of paths, not {given!r}.")
        ending = ""
        files: list[tuple[str, AnyPath]] = []
        for item in map(os.fspath, items):
            if item.startswith(".") and "/" not in item and may_have_times(item) and not os.path.exists(item):
                ending = item[1:].lower()
            else:
                files += (file for path in expanded(item, access) for file in _files_at(path))
        has_segments = any(format_of(name) != REGIONS for name, _ in files)
        if ending and has_segments:
            raise SettingError(f"annotations= names both files and the ending '.{ending}'. Give one or the other.")
        return cls(None if has_segments else ending, tuple(files))


def _files_at(path: AnyPath) -> list[tuple[str, AnyPath]]:
    kinds = ", ".join(f".{suffix}" for suffix in (*SUFFIXES, "json", "txt"))
    if path.is_dir():
        files = files_under(path)
        has_records = any(format_of(name) in nist.FORMATS for name in files)
        names = list(filter(is_annotation if has_records else may_have_times, files))
        if not names:
            raise SettingError(f"{path}: this folder holds no annotations. Their names end in {kinds}.")
        return [(name, files[name]) for name in names]
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if not may_have_times(path.name):
        raise SettingError(f"{path}: the suffix is not an annotation format. Rename the file to end in one of {kinds}.")
    return [(path.name, path)]


def with_segments_in(table: Table, column: str, *, is_chosen: bool) -> Table:
    """Return `table` with the lists in `column` as its segments. `column` may also have named a tier."""
    if table.origin.summary.has_read_tier:
        column = SEGMENTS
    if column not in table.names:
        if is_chosen and column != SEGMENTS:
            columns = ", ".join(map(repr, table.columns))
            raise SettingError(
                f"{table.origin.name}: columns= names {column!r} as the segments, but there are {columns}."
            )
        return table
    lists = table.column(table.names[column])
    if getattr(lists.mapped(), "type", None) != JSON:
        return table
    segments = Field(SegmentLists(lists), aliases=table.fields[SEGMENTS].aliases if column == SEGMENTS else ())
    return table.with_fields({SEGMENTS: segments}, keep_replaced=table.names[column] != SEGMENTS)


def with_files_that_rows_name(table: Table, reading: AnnotationOptions, *, skip: bool) -> Table:
    """Return the table with the segments of the RTTM file that each row names, where that file exists."""
    if _RTTM_COLUMN not in table.columns or SEGMENTS in table.columns:
        return table
    rows = View([table])
    named = set(rows.each(lambda row: row.get(_RTTM_COLUMN) and str(row.path(_RTTM_COLUMN))))
    paths = {name: path_of(name, table.origin.access) for name in sorted(filter(None, named))}
    files = tuple((name, path) for name, path in paths.items() if is_annotation(name) and path.is_file())
    return annotated([table], Annotations(None, files, _RTTM_COLUMN), reading, skip=skip)[0] if files else table


def annotated(tables: list[Table], annotations: Annotations, reading: AnnotationOptions, *, skip: bool) -> list[Table]:
    """Return the tables with the files' annotations added to their rows. Log the recordings that match no row."""
    reader = _AnnotationReader(annotations, tables, reading, skip)
    paths = [path for _, path in annotations.files]
    results = []
    has_matches = False
    unused: list[set[str]] = []
    problems: list[Problem] = []
    for table in tables:
        names = [[name, address_of(path)] for name, path in annotations.files]
        matched_by = [*_MATCHED_BY, *filter(None, [annotations.column])]
        folder = folder_for(
            key_of(VERSION, View([table]).digest(matched_by), names, list(reading), skip),
            partial(readers_of_paths, paths),
        )
        file = ArrowFile(cached_index(folder, Sources(paths), partial(reader.write, table=table)))
        notes = notes_of(file.contents)
        unused.append(set(notes["unused"]))
        problems = [Problem(Place(**problem["place"]), problem["cause"]) for problem in notes["faults"]]
        columns = {name: column for name, column in file.columns().items() if name != _NUMBER}
        fields = {name: Field(SegmentLists(column) if name == SEGMENTS else column) for name, column in columns.items()}
        files = (*table.origin.files[:1], *(path for path in paths if isinstance(path, Path)), *table.origin.files[1:])
        results.append(table.with_fields(fields, keep_replaced=True).with_origin(files=files))
        has_matches = has_matches or notes["has_matches"]
    if not annotations.column and (extra := sorted(set.intersection(*unused))):
        message = (
            f"{paths[0]}: annotated recordings that the corpus lacks: {len(extra):,}, such as {extra[0]!r}. A name "
            "must be a row's id, its recording, or its audio file's name without the suffix."
        )
        if not has_matches:
            raise SettingError(message)
        log_note(message)
    if problems:
        message = (
            f"Bad lines of annotations: {len(problems):,}. Their recordings have no segments. The first: {problems[0]}"
        )
        warn(message, BadLinesWarning)
        summary = results[0].origin.summary
        summary = replace(summary, problems=[*summary.problems, *problems], skipped=summary.skipped + len(problems))
        results[0] = results[0].with_origin(summary=summary)
    return results


_NUMBER = "wavefeed:number"  # so that the file has its rows even if it has no other column


class _AnnotationReader:
    """A reader of annotation files. The files are parsed only if a table's columns are not in the cache."""

    def __init__(self, annotations: Annotations, tables: list[Table], reading: AnnotationOptions, skip: bool) -> None:
        self._annotations = annotations
        self._tables = tables
        self._has_segments = annotations.ending is None
        self._files = NamedFiles(reading, skip, self._is_recording)

    def write(self, out: BinaryIO, table: Table) -> None:
        """Write the columns for the rows of `table`."""
        audio_by_name: dict[str, str] = {}
        notes: dict[str, Any] = {}

        def batches() -> Iterator[dict[str, pa.Array]]:
            rows = ((number, self._columns_of(Row(table, number), audio_by_name)) for number in range(table.size))
            for numbers, chunk in in_chunks(rows):
                columns = {name: to_array(listed(values)) for name, values in columns_of(chunk).items()}
                yield {_NUMBER: pa.array(np.array(numbers))} | columns
            notes["has_matches"] = bool(audio_by_name)
            notes["unused"] = sorted(self._by_name.keys() - audio_by_name.keys())
            notes["faults"] = list(map(asdict, self._files.problems))

        write_columns(out, batches(), notes)

    def _columns_of(self, row: Row, audio_by_name: dict[str, str]) -> dict[str, Any]:
        """Return one row's annotations. `audio_by_name` holds the audio that each name has matched so far."""
        audio = row.stated("audio")
        column = self._annotations.column
        named_file = str(row.path(column)).rpartition(".")[0] if column and row.get(column) else None
        name = next((name for name in (named_file, *_names_of(row)) if name in self._by_name), None)
        timelines: dict[str, Any] = {SEGMENTS: None} if self._has_segments else {}
        if name is None:
            return timelines
        with blame(row):
            if audio_by_name.setdefault(name, audio) != audio and name != named_file:
                raise Error(
                    f"the annotations of {name!r} could be of this row's audio, or of {audio_by_name[name]}. Name the "
                    "recordings by the rows' ids, or open the files separately."
                )
            start = row.stated("start")
            channel = row.stated("channel")
            for column, items in self._by_name[name].items():
                items = [item for item in items if channel is None or item.get("channel", channel) == channel]
                has_file_times = start is not None and name != row.id
                timelines[column] = within(items, start, row.duration) if has_file_times else items
        return (
            timelines if self._has_segments else {name: items for name, items in timelines.items() if name != SEGMENTS}
        )

    @cached_property
    def _by_name(self) -> dict[str, Timelines]:
        return self._files.read(self._annotations.files)

    @cached_property
    def _row_names(self) -> set[str]:
        return {name for table in self._tables for names in View([table]).each(_names_of) for name in names}

    def _is_recording(self, name: str) -> bool:
        return bool(self._annotations.column) or name in self._row_names


def _names_of(row: Row) -> list[str]:
    """Return the names by which annotations may refer to a row, the preferred name first."""
    path = PurePosixPath((row.stated("audio") or "").partition("?")[0])
    names = (row.id, row.id.rpartition(".")[0], row.get("recording"), path.stem, path.name)
    return [name for name in names if isinstance(name, str)]
