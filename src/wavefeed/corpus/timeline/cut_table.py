"""Making a table of stretches, which has its parent's columns."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from wavefeed.corpus import file_names, prepared
from wavefeed.corpus.columns import ABSENT, Column, Constant, PickedRoots, Root, Roots
from wavefeed.corpus.cut import spells_numbers, time_axis
from wavefeed.corpus.measure import Measure
from wavefeed.corpus.row import Row, stated
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline.cut_columns import Cuts, End, FrameCount, Frames, Inherited, Numbered, Picked
from wavefeed.corpus.timeline.stretches import Stretches
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError, real_number, warn
from wavefeed.index.schema import CUT, KEY, SCHEMA
from wavefeed.manifests.annotations.segment import UNANNOTATED
from wavefeed.manifests.chunk import GROUP
from wavefeed.storage.cache import key_of

RECORDING = "recording"
_SAMPLED_ROWS = 4
_LOWEST_FRAME_RATE = 5
_ALIKE = 1.1  # the most by which the frames a second differ between rows, in a column of frame labels


@dataclass(frozen=True)
class InStep:
    """The settings that say which of a corpus's other columns are cut with its rows."""

    frame_rates: dict[str, float]
    whole: list[str]

    @classmethod
    def checked(cls, view: View, frame_rates: Mapping[str, float] | None, whole: Iterable[str]) -> "InStep":
        """With those of any earlier cut. It warns of a column that looks like frames, and that neither names."""
        if not isinstance(frame_rates, Mapping | None):
            raise SettingError(f"frame_rates must be a dict by column, such as {{'km': 50}}, not {frame_rates!r}.")
        names = view.tables[0].names
        whole = [whole] if isinstance(whole, str) else list(whole)
        for name in [*(frame_rates or {}), *whole]:
            if name not in names:
                raise SettingError(
                    f"there is no column {name!r}. The columns are {', '.join(map(repr, view.columns))}."
                )
        rates = {names[name]: real_number("a frame rate", rate, above=0) for name, rate in (frame_rates or {}).items()}
        whole = [names[name] for name in whole]
        for name in [*rates, *whole]:
            if (name in SCHEMA.names and name != "text") or (name in rates and name in whole):
                raise SettingError(f"frame_rates= and whole= cannot apply to {name!r}. Leave it out of one.")
        for table in view.tables:
            if isinstance(earlier := table.values.get(CUT), Cuts):
                rates = earlier.frame_rates | rates
                whole += earlier.whole
        in_step = cls(rates, sorted(set(whole)))
        in_step._warn_of_frames(view)
        return in_step

    def _warn_of_frames(self, view: View) -> None:
        rows = [view.row(place) for place in range(0, len(view), max(1, len(view) // _SAMPLED_ROWS))]
        for column in view.columns:
            is_prepared = any(column in table.prepared for table in view.tables)
            if column in (*SCHEMA.names, *self.frame_rates, *self.whole, "speaker_embedding") or is_prepared:
                continue
            rate = _steady_frame_rate(rows, column)
            if rate:
                warn(
                    f"The column {column!r} looks like {rate:.0f} frames a second, but is not cut with the rows. Pass "
                    f"frame_rates={{{column!r}: RATE}} to cut it, or whole=[{column!r}] to keep it so."
                )


def _steady_frame_rate(rows: list[Row], column: str) -> float | None:
    """The frames a second in a column, if it holds as many in all these rows."""
    with suppress(Exception):  # whoever reads this column meets the same fault, and names the row
        rates = [_frames_in(row, column) / row.duration for row in rows]
        if min(rates) >= _LOWEST_FRAME_RATE and max(rates) <= _ALIKE * min(rates):
            return float(np.median(rates))
    return None


def _frames_in(row: Row, column: str) -> int:
    value = stated(row, column)
    if isinstance(value, str) and not (spells_numbers(value) or file_names.is_array_name(value)):
        return 0
    array = row.array(column)
    return array.shape[time_axis(column, array.shape, array.dtype)] if array.dtype.kind in "biuf" else 0


def cut_table(
    stretches: Stretches,
    in_step: InStep,
    own: Mapping[str, Column],
    *,
    without: Collection[str] = (),
    inherit: Callable[[str], Column] | None = None,
) -> Table:
    """The table whose rows are these stretches.

    Args:
        own: Columns that are added, or that replace the parent's.
        without: The parent's columns that say nothing true of a stretch.
        inherit: Gives the column for one of the parent's, if that is not the value of each row's own parent.
    """
    parent = stretches.parent
    picked = {name: of_parents(stretches, column) for name, column in parent.values.items()}
    values = dict(picked)
    for name in parent.columns:
        if name not in SCHEMA.names or name == "text":
            values[name] = inherit(name) if inherit else _inherited(stretches, in_step, name, picked[name])
    values |= {name: stretches.columns[name] for name in ("start", "duration", KEY, GROUP) if name in stretches.columns}
    values["id"] = Numbered(picked["id"], stretches.columns["ordinal"])
    values[CUT] = Cuts(stretches, in_step.frame_rates, in_step.whole)
    if parent.end in parent.columns:
        values[parent.end] = End(stretches)
    if RECORDING not in parent.columns and not inherit:
        own = {RECORDING: picked["id"], **own}
    removed = {*without, UNANNOTATED}.difference(own, in_step.whole, in_step.frame_rates).intersection(values)
    values |= dict.fromkeys(removed, ABSENT) | dict(own)
    columns = tuple(name for name in dict.fromkeys([*parent.columns, "start", *own]) if name not in removed)
    columns = tuple(name for name in columns if not name.startswith("wavefeed:"))
    name_in_cache = stretches.file.path.name

    def roots_of(roots: Roots) -> Roots:
        if isinstance(roots, PickedRoots):
            name = next((name for name, column in parent.values.items() if column is roots.picker), None)
            is_same = name is not None and name not in own and name not in removed and not inherit
            return replace(roots, picker=values[name] if name and is_same else of_parents(stretches, roots.picker))
        return roots if isinstance(roots, Root) else Picked(roots, stretches.columns["parent"])

    table = replace(
        parent,
        size=len(stretches),
        values=values,
        columns=columns,
        names={name: column for name, column in parent.names.items() if column not in removed}
        | {name: name for name in columns},
        cleared=parent.cleared.difference(own, removed),
        roots=roots_of(parent.roots),
        own_roots={name: roots_of(roots) for name, roots in parent.own_roots.items()},
        durations=Measure(parent.cache_file(".npy", name_in_cache), len(stretches), stretches.columns["duration"]),
        content=parent.content and key_of(parent.content, name_in_cache, in_step.frame_rates, in_step.whole),
    )
    return _without_uncut_arrays(table, in_step if not inherit else replace(in_step, frame_rates={}))


def of_parents(stretches: Stretches, column: Column) -> Column:
    """A column of the parent table, with the value of each stretch's parent."""
    return column if isinstance(column, Constant) else Picked(column, stretches.columns["parent"])


def _inherited(stretches: Stretches, in_step: InStep, name: str, picked: Column) -> Column:
    if name in in_step.frame_rates:
        return Frames(stretches, picked, name, in_step.frame_rates[name])
    for array, rate in in_step.frame_rates.items():
        if array in stretches.parent.prepared and name == prepared.length_column(array):
            return FrameCount(stretches, picked, array, rate)
    return picked if name in in_step.whole or isinstance(picked, Constant) else Inherited(stretches, picked)


def _without_uncut_arrays(table: Table, in_step: InStep) -> Table:
    """`table` without the prepared arrays that are of whole parents, unless they were asked for."""
    for name in in_step.frame_rates:
        if (table.prepared.get(name, {}).get("settings") or {}).get("class") == "WhisperMel":
            raise SettingError(f"{name!r} holds Whisper's features, which depend on the whole clip. Leave them out.")
    uncut = [name for name in table.prepared if name not in (*in_step.frame_rates, *in_step.whole)]
    if not uncut:
        return table
    remedy = f"Prepare the new rows, or pass frame_rates={{{uncut[0]!r}: RATE}} to cut the arrays, or whole=."
    return prepared.outdated(table, uncut, remedy)
