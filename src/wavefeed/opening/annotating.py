"""Giving a corpus's rows their segments: from the files that `annotations=` names, or from a column of another name."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from wavefeed.errors import Error, SettingError, log_note, warn
from wavefeed.faults import BadLinesWarning, Fault, Place
from wavefeed.index.cache import Sources, cached_index, folder_for
from wavefeed.index.column_file import notes_of, write_columns
from wavefeed.index.schema import VERSION
from wavefeed.index.values import JSON, to_array
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import REGIONS, SUFFIXES, Reading, format_of, is_annotation, may_have_times
from wavefeed.manifests.annotations.named import NamedFiles
from wavefeed.manifests.annotations.segment import SEGMENTS, Timelines, within
from wavefeed.manifests.chunk import columns_of, in_chunks, listed
from wavefeed.storage.access import Access
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import AnyPath, address_of, expanded, files_under, path_of, readers_of_paths
from wavefeed.tables.column import ArrowFile
from wavefeed.tables.field import Field
from wavefeed.tables.row import Row, blame
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.segment_file import SegmentLists

Given = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
_MATCHED_BY = ("id", "audio", "recording", "start", "channel")
_NAMES_ITS_FILE = "rttm_filepath"  # in NeMo's manifests


@dataclass(frozen=True)
class Annotations:
    """The setting `annotations=`, checked."""

    ending: str | None = ""
    """How the files to read beside each recording end. "" takes any, and None none."""
    files: tuple[tuple[str, AnyPath], ...] = ()
    """Other files to read, each with its path below the folder that was given, or else with its name."""
    column: str | None = None
    """The column in which each row names one of those files. They then go by their addresses."""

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
        raise SettingError(f"{path}: an annotation file is known by its suffix. Give it one of {kinds}.")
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


def with_files_that_rows_name(table: Table, reading: Reading, *, skip: bool) -> Table:
    """Return the table with the segments of the RTTM file that each row names, as far as those exist."""
    if _NAMES_ITS_FILE not in table.columns or SEGMENTS in table.columns:
        return table
    rows = View([table])
    named = set(rows.each(lambda row: row.get(_NAMES_ITS_FILE) and str(row.path(_NAMES_ITS_FILE))))
    paths = {name: path_of(name, table.origin.access) for name in sorted(filter(None, named))}
    files = tuple((name, path) for name, path in paths.items() if is_annotation(name) and path.is_file())
    return annotated([table], Annotations(None, files, _NAMES_ITS_FILE), reading, skip=skip)[0] if files else table


def annotated(tables: list[Table], annotations: Annotations, reading: Reading, *, skip: bool) -> list[Table]:
    """Return the tables with what these files say about their rows. Recordings that no row has are logged."""
    read = _Read(annotations, tables, reading, skip)
    paths = [path for _, path in annotations.files]
    results = []
    has_matches = False
    unused: list[set[str]] = []
    faults: list[Fault] = []
    for table in tables:
        names = [[name, address_of(path)] for name, path in annotations.files]
        matched_by = [*_MATCHED_BY, *filter(None, [annotations.column])]
        folder = folder_for(
            key_of(VERSION, View([table]).digest(matched_by), names, list(reading), skip),
            partial(readers_of_paths, paths),
        )
        file = ArrowFile(cached_index(folder, Sources(paths), partial(read.write, table=table)))
        notes = notes_of(file.contents)
        unused.append(set(notes["unused"]))
        faults = [Fault(Place(**fault["place"]), fault["cause"]) for fault in notes["faults"]]
        columns = {name: column for name, column in file.columns().items() if name != _NUMBER}
        fields = {name: Field(SegmentLists(column) if name == SEGMENTS else column) for name, column in columns.items()}
        files = (*table.origin.files[:1], *(path for path in paths if isinstance(path, Path)), *table.origin.files[1:])
        results.append(table.with_fields(fields, keep_replaced=True).with_origin(files=files))
        has_matches = has_matches or notes["has_matches"]
    if not annotations.column and (nowhere := sorted(set.intersection(*unused))):
        message = (
            f"{paths[0]}: annotated recordings that the corpus lacks: {len(nowhere):,}, such as {nowhere[0]!r}. A name "
            "must be a row's id, its recording, or its audio file's name without the suffix."
        )
        if not has_matches:
            raise SettingError(message)
        log_note(message)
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

    def __init__(self, annotations: Annotations, tables: list[Table], reading: Reading, skip: bool) -> None:
        self._annotations = annotations
        self._tables = tables
        self._has_segments = annotations.ending is None
        self._files = NamedFiles(reading, skip, self._is_recording)

    def write(self, out: BinaryIO, table: Table) -> None:
        """Write the columns for the rows of `table`."""
        owners: dict[str, str] = {}
        notes: dict[str, Any] = {}

        def batches() -> Iterator[dict[str, pa.Array]]:
            rows = ((number, self._columns_of(Row(table, number), owners)) for number in range(table.size))
            for numbers, some in in_chunks(rows):
                columns = {name: to_array(listed(values)) for name, values in columns_of(some).items()}
                yield {_NUMBER: pa.array(np.array(numbers))} | columns
            notes["has_matches"] = bool(owners)
            notes["unused"] = sorted(self._by_name.keys() - owners.keys())
            notes["faults"] = list(map(asdict, self._files.faults))

        write_columns(out, batches(), notes)

    def _columns_of(self, row: Row, owners: dict[str, str]) -> dict[str, Any]:
        """What is said about one row. `owners` holds the audio that each name has been found to stand for."""
        audio = row.stated("audio")
        column = self._annotations.column
        own_file = str(row.path(column)).rpartition(".")[0] if column and row.get(column) else None
        name = next((name for name in (own_file, *_names_of(row)) if name in self._by_name), None)
        timelines: dict[str, Any] = {SEGMENTS: None} if self._has_segments else {}
        if name is None:
            return timelines
        with blame(row):
            if owners.setdefault(name, audio) != audio and name != own_file:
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
        return self._files.read(self._annotations.files)

    @cached_property
    def _row_names(self) -> set[str]:
        return {name for table in self._tables for names in View([table]).each(_names_of) for name in names}

    def _is_recording(self, name: str) -> bool:
        return bool(self._annotations.column) or name in self._row_names


def _names_of(row: Row) -> list[str]:
    """Return what annotations may call a row, the preferred name first."""
    path = PurePosixPath((row.stated("audio") or "").partition("?")[0])
    names = (row.id, row.id.rpartition(".")[0], row.get("recording"), path.stem, path.name)
    return [name for name in names if isinstance(name, str)]
