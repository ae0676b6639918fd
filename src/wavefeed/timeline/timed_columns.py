"""Deciding which of a table's columns are cut with its rows, and finding the frame rate of its frame labels."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wavefeed.errors import SettingError, real_number
from wavefeed.index.schema import SCHEMA
from wavefeed.index.values import JSON
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.arrays import npy_at
from wavefeed.tables.cut import EDGE_FRAMES, ORIGINAL_SECONDS, is_integer_text, time_axis
from wavefeed.tables.field import Field
from wavefeed.tables.file_names import is_array_name, locates_unnamed_bytes
from wavefeed.tables.prepared import length_column
from wavefeed.tables.row import Row
from wavefeed.tables.view import View
from wavefeed.timeline.long_values import LongValues
from wavefeed.timeline.timelines import FrameCounts, Frames, TimedLists

_SAMPLED_ROWS = 8
_USUAL_RATES = (
    *(10, 12.5, 20, 25, 31.25, 40, 50, 62.5, 75, 80, 100, 125, 200),
    *(22_050 / 1024, 22_050 / 512, 24_000 / 512, 22_050 / 256, 24_000 / 256),
)
_MIN_RATE = 5
_MIN_FRAMES = 8
_MAX_RATE_RATIO = 1.1  # between the frame rates of two rows, in a column that looks like frame labels
_WINDOW_SECONDS = 0.025  # a filter bank's frames cover this much less than the audio
_VECTORS = re.compile(r"emb|vec", re.IGNORECASE)


def with_settings(view: View, frame_rates: Mapping[str, float] | None, whole: Iterable[str]) -> View:
    """Return the view with `frame_rates=` and `whole=` recorded in its fields, where later cuts find them too."""
    if not isinstance(frame_rates, Mapping | None):
        raise SettingError(f"frame_rates must be a dict by column, such as {{'km': 50}}, not {frame_rates!r}.")
    settings: dict[str, float | None] = {}
    given = [(name, real_number("a frame rate", rate, above=0)) for name, rate in (frame_rates or {}).items()]
    for name, rate in [*given, *((name, None) for name in ([whole] if isinstance(whole, str) else whole))]:
        column = view.column_named(name)
        if (column in SCHEMA.names and column != "text") or settings.setdefault(column, rate) != rate:
            raise SettingError(f"frame_rates= and whole= cannot apply to {column!r}. Remove it from one of them.")
        if rate and any(_is_whisper_mel(table.fields[column]) for table in view.tables):
            raise SettingError(
                f"{column!r} holds Whisper's features, which depend on the whole clip. Remove it from frame_rates=, "
                "and prepare the rows after cutting them."
            )
    return view.over(
        table.with_fields(
            {
                name: table.fields[name]._replace(frame_rate=rate, is_whole=not rate, timeline=None)
                for name, rate in settings.items()
                if not rate or rate != table.fields[name].frame_rate
            }
        )
        for table in view.tables
    )


def _is_whisper_mel(field: Field) -> bool:
    return ((field.facts or {}).get("settings") or {}).get("class") == "WhisperMel"


def with_frame_rates(rows: View, *, strict: bool) -> View:
    """Return one table's rows, with the frame rate set for each column of labels whose lengths show the rate clearly.

    If `strict`, a column that looks like frame labels but has an unclear rate raises an error.
    """
    fields = {}
    for name in rows.columns:
        field = rows.table.fields[name]
        if not (name in SCHEMA.names or field.frame_rate or field.is_whole or field.facts or _VECTORS.search(name)):
            lengths = _lengths(_sample(rows, name), name)
            rate = lengths and lengths.exact_rate()
            if rate:
                fields[name] = field._replace(frame_rate=rate, timeline=None)
            elif strict and lengths and (rate := lengths.steady_rate()):
                raise SettingError(
                    f"{rows.name}: the column {name!r} has about {rate:.0f} values per second, but its exact rate is "
                    f"unclear. Pass frame_rates={{{name!r}: RATE}} to cut it with the rows, or whole=[{name!r}]."
                )
    return rows.over([rows.table.with_fields(fields)])


class _Lengths(NamedTuple):
    """The number of frames and the duration of some rows."""

    frames: np.ndarray
    seconds: np.ndarray

    def exact_rate(self) -> float | None:
        """Return the common frame rate that fits best, if it fits all rows, and otherwise None.

        If the rows have at least three different lengths, any integer rate that fits is accepted too.
        """
        other = round(self.frames.sum() / self.seconds.sum()) if len(set(self.frames)) > 2 else 0
        errors = {rate: abs(self.frames - self.seconds * rate).max() for rate in _USUAL_RATES}
        for rate in min(errors, key=errors.__getitem__), other:
            error = abs(self.frames - self.seconds * rate).max()
            is_fit = error <= min(EDGE_FRAMES + _WINDOW_SECONDS * rate, (_MAX_RATE_RATIO - 1) * self.frames.max())
            if rate >= _MIN_RATE and is_fit and (np.ptp(self.frames) or self.steady_rate()):
                return float(rate)
        return None

    def steady_rate(self) -> float | None:
        """Return the median frame rate if all rows have a similar one, and otherwise None."""
        rates = self.frames / self.seconds
        return float(np.median(rates)) if _MIN_RATE <= rates.min() >= rates.max() / _MAX_RATE_RATIO else None


def _lengths(rows: list[Row], name: str) -> _Lengths | None:
    """Return the lengths of a column's values, or None unless they are arrays of numbers."""
    frames = []
    with suppress(Exception):  # reading this column later raises the same error, and names the row
        for row in rows:
            value = row.stated(name)
            is_file = isinstance(value, str) and (is_array_name(value) or locates_unnamed_bytes(value))
            if isinstance(value, str) and not (is_file or is_integer_text(value)):
                return None
            array = (npy_at(row.path(name)) if is_file else None) or row.array(name)
            if array.dtype.kind not in "biuf":
                return None
            frames.append(array.shape[time_axis(name, array.shape, array.dtype)])
        return (
            _Lengths(np.array(frames), np.array([row.duration for row in rows])) if max(frames) >= _MIN_FRAMES else None
        )
    return None


def _sample(rows: View, name: str) -> list[Row]:
    """Return a few rows that have a value in a column."""
    with suppress(Exception):  # reading this column later raises the same error, and names the row
        sample = [row for row in rows.sample(_SAMPLED_ROWS).rows() if row.stated(name) is not None]
        column = rows.table.column(name)
        if sample or column.is_constant or not column.identity:
            return sample
        return list(rows.where(rows.has_values(name)).sample(_SAMPLED_ROWS).rows())
    return []


def with_timelines(rows: View, without: Collection[str] = ()) -> View:
    """Return one table's rows with a timeline in each field that may run along the audio, except for `without`."""
    table = rows.table
    span = table.column("start"), table.durations
    is_complete = "text" in table.listed or ORIGINAL_SECONDS not in table.fields
    longest = int(rows.floats("duration").argmax())
    fields: dict[str, Field] = {}
    for name in table.listed:
        field = table.fields[name]
        if field.is_whole or field.timeline or not (field.frame_rate or _may_be_timed(rows, name, without)):
            continue
        samples: list[Any] = []
        with suppress(Exception):  # reading this column later raises the same error, and names the row
            samples = [row.stated(name) for row in (rows.row(longest), *_sample(rows, name))]
        long_values = LongValues.of(rows, name, samples, are_frames=bool(field.frame_rate))
        if not field.frame_rate:
            lists = TimedLists(name, field.column, *span, long_values=long_values, is_complete=is_complete)
            fields.setdefault(name, field._replace(timeline=lists))
            continue
        frames = Frames(name, field.column, *span, rate=field.frame_rate, long_values=long_values)
        fields[name] = field._replace(timeline=frames)
        if field.facts and (lengths := table.fields.get(length_column(name))):
            counts = FrameCounts(name, lengths.column, *span, rate=field.frame_rate)
            fields[length_column(name)] = lengths._replace(timeline=counts)
    return rows.over([table.with_fields(fields)])


def _may_be_timed(rows: View, name: str, without: Collection[str]) -> bool:
    column = rows.table.column(name)
    if name in SCHEMA.names or name in without or column.is_constant:
        return False
    if name == TRACKS and not rows.has_values("audio").all():  # a row's start counts in their sum
        return False
    with suppress(Exception):  # reading this column later raises the same error, and names the row
        return not column.identity or column.values(rows.sample(1).numbers()).type in (JSON, pa.null())
    return True
