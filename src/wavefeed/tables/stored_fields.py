"""Storing the metadata of a view's fields and its mixture in a hidden column.

Users keep the stored rows, so every version of this format must stay readable.

Rows that have the same fields and source form a **part**. Each row holds its part's key in the column `PART`, and the
first row of a part also holds the part's description as JSON. So the rows stay an ordinary manifest, and manifests can
be concatenated.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.errors import Error
from wavefeed.index.values import to_array
from wavefeed.storage.cache import key_of
from wavefeed.tables.column import ABSENT, Numbers
from wavefeed.tables.cut import ORIGINAL_SECONDS, ORIGINAL_START
from wavefeed.tables.field import hidden
from wavefeed.tables.mixture import Mixture, MixtureSource
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, View

VERSION = 2
PART = "wavefeed:part"
FORMER_CUT = "wavefeed:cut"
"""The column in which version 1 described how a row was cut."""
_STORED_ATTRIBUTES = ("facts", "frame_rate", "is_whole", "names_source")
_SETTINGS = ("by", "temperature", "until", "hours")

_Description = dict[str, Any]


class Parts:
    """The parts of a view, with their descriptions. The object is false if there is nothing to describe.

    `facts` says whether to include the metadata of prepared arrays.
    """

    def __init__(self, view: View, *, facts: bool = True) -> None:
        mixture = view.mixture if view.mixture and view.mixture.is_weighted else None
        attributes = [
            name for name in _STORED_ATTRIBUTES if (facts or name != "facts") and (mixture or name != "names_source")
        ]
        fields = {table: _fields_of(table, attributes) for table in view.tables}
        descriptions: list[_Description] = [{"fields": fields[table]} for table in view.slot_tables]
        if mixture:
            paths = list(_paths_in(mixture))
            key = key_of(paths)
            stops = [source.stop for source in mixture.sources()]
            for description, source in zip(
                descriptions, np.searchsorted(stops, view.slots.starts, "right"), strict=False
            ):
                description |= {"mixture": key, **paths[source]}
        self._view = view
        self._is_needed = bool(mixture) or any(fields.values())
        self.texts = list(map(_text_of, descriptions))
        """For each slot, its key and its description."""

    def __bool__(self) -> bool:
        return self._is_needed

    def slots(self, positions: Numbers) -> Numbers:
        return self._view.slots.of(self._view.numbers(positions))

    def column(self, positions: Numbers, described: set[str]) -> list[str]:
        """Return `PART` for these rows. `described` has the keys that were already described, and is updated."""
        slots, firsts, indexes = np.unique(self.slots(positions), return_index=True, return_inverse=True)
        values = np.array([self.texts[slot].partition(" ")[0] for slot in slots], object)[indexes]
        for first in np.sort(firsts):
            if values[first] not in described:
                described.add(values[first])
                values[first] = self.texts[slots[indexes[first]]]
        return list(values)


def _fields_of(table: Table, attributes: Sequence[str]) -> dict[str, Any]:
    fields = {name: table.fields[name]._asdict() for name in table.listed}
    stored = {
        name: {attribute: field[attribute] for attribute in attributes if field[attribute]}
        for name, field in fields.items()
    }
    return {name: field for name, field in stored.items() if field}


def _text_of(description: _Description) -> str:
    return f"{key_of(description)[:12]} {json.dumps({'version': VERSION, **description})}"


def _paths_in(mixture: Mixture) -> Iterator[_Description]:
    """Yield each source's name, with its index and weight at each level of nesting, from the outermost level."""
    for index, part in enumerate(mixture.parts):
        level = {"index": index, "weight": mixture.weights and mixture.weights[index]}
        level |= {name: getattr(mixture, name) for name in _SETTINGS}
        for inner in _paths_in(part) if isinstance(part, Mixture) else [{"source": part.name, "levels": []}]:
            yield {"source": inner["source"], "levels": [level, *inner["levels"]]}


def restored(view: View) -> View:
    """Return rows that were just opened, with the fields and the mixture that they were stored with."""
    view = view.over(_from_version_1(table) if FORMER_CUT in table.fields else table for table in view.tables)
    if not any(PART in table.fields for table in view.tables):
        return view
    codes, texts = view.codes(PART)
    keys, _, bodies = zip(*((text or "").partition(" ") for text in texts.to_pylist()), strict=True)
    try:
        described = {key: json.loads(body) for key, body in zip(keys, bodies, strict=True) if body}
        described[""] = {"fields": {}}
        if newer := {description.get("version", VERSION) for description in described.values()} - {VERSION}:
            raise Error(f"{view.name} has format version {newer.pop()!r}, which is not {VERSION}. Upgrade wavefeed.")
        parts = sorted(set(keys), key=lambda key: ([level["index"] for level in described[key].get("levels", ())], key))
        indexes = {key: index for index, key in enumerate(parts)}
        return _by_part(view, [described[key] for key in parts], np.array([indexes[key] for key in keys])[codes])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Error(
            f"{view.name}: a description of the rows in its column {PART!r} is missing or damaged. The first row of "
            "each kind holds its weights and frame rates. Restore those rows, or remove the column."
        ) from None


def _by_part(view: View, descriptions: list[_Description], parts: Numbers) -> View:
    """Return the view with a slot for each part of each table."""
    mixtures = {description.get("mixture") for description in descriptions}
    if len(mixtures) > 1:
        raise Error(
            f"{view.name}: some of its rows have a mixture's weights, which its other rows do not share. Put those "
            "rows in a separate manifest, and combine the manifests with wavefeed.mix."
        )
    numbers = view.numbers()
    old_slots = view.slots.of(numbers)
    pairs, slots = np.unique(parts * len(view.tables) + old_slots, return_inverse=True)
    restored_tables: dict[tuple[int, str], Table] = {}
    tables = []
    for part, index in zip(*np.divmod(pairs, len(view.tables)), strict=True):
        table, fields = view.tables[index], descriptions[part]["fields"]
        if (index, repr(fields)) not in restored_tables:
            known = {
                name: {
                    attribute: fields[name][attribute] for attribute in _STORED_ATTRIBUTES if attribute in fields[name]
                }
                for name in fields
            }
            changes = {name: table.fields[name]._replace(**known[name]) for name in known if name in table.fields}
            restored_tables[index, repr(fields)] = table.with_fields({PART: None, **changes})
        tables.append(restored_tables[index, repr(fields)])
    starts = np.cumsum([0, *(table.size for table in tables)])
    bounds = starts[np.searchsorted(pairs // len(view.tables), np.arange(len(descriptions) + 1))].tolist()
    mixture = _mixture_of(list(zip(descriptions, bounds, bounds[1:], strict=False)), 0) if mixtures.pop() else None
    assert not isinstance(mixture, MixtureSource)
    selection = numbers - np.array(view.slots.starts)[old_slots] + starts[slots]
    return View(tables, None if starts[-1] == len(view) and (selection == numbers).all() else selection, mixture)


def _mixture_of(parts: list[tuple[_Description, int, int]], depth: int) -> Mixture | MixtureSource:
    """Rebuild the mixture at this depth of nesting. Each part is a description and its range of row numbers."""
    first, start, _ = parts[0]
    if len(first["levels"]) == depth:
        return MixtureSource(str(first["source"]), start, parts[-1][2])
    groups = [list(group) for _, group in groupby(parts, lambda part: part[0]["levels"][depth]["index"])]
    weights = tuple(group[0][0]["levels"][depth]["weight"] for group in groups)
    settings = {name: first["levels"][depth][name] for name in _SETTINGS}
    inner = tuple(_mixture_of(group, depth + 1) for group in groups)
    return Mixture(inner, None if None in weights else weights, **settings)


def _from_version_1(table: Table) -> Table:
    """Return the table with the current hidden columns instead of `FORMER_CUT`."""
    rows = View([table])

    def batches() -> Iterator[ColumnBatch]:
        for block in rows.blocks(1 << 14):
            cuts = table.column(FORMER_CUT).each(block.numbers())
            starts, totals, parts = [], [], []
            for start, cut in zip(np.nan_to_num(block.floats("start")).tolist(), cuts, strict=True):
                is_whole = not cut or (cut["file_start"] is None and start == cut["start"])
                starts.append(None if is_whole else round(start - cut["start"], 9))
                totals.append(cut and float(cut["of"]))
                fields = {name: {"frame_rate": rate} for name, rate in cut["frame_rates"].items()} if cut else {}
                parts.append(cut and _text_of({"fields": fields | {name: {"is_whole": True} for name in cut["whole"]}}))
            yield {ORIGINAL_START: to_array(starts), ORIGINAL_SECONDS: to_array(totals), PART: pa.array(parts)}

    columns = rows.cached_columns([FORMER_CUT, "start"], [VERSION], batches).columns()
    fields = {name: hidden(column) for name, column in columns.items()}
    return table.with_fields(fields | {FORMER_CUT: hidden(ABSENT)._replace(former=table.column(FORMER_CUT))})
