"""The fast path for Lhotse's items of the most common kind, which converts many at once.

`items.py` defines the result. Each function returns None if any item is of another kind.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.manifests.chunk import Column
from wavefeed.manifests.lhotse.items import LABELS, ROUNDING_SECONDS, LhotseDict
from wavefeed.manifests.roles import role_of, with_original_names

_Fields = dict[str, pa.Array]
_Columns = dict[str, Column]
_SCALAR_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.null())
_NOT_SIMPLE = (KeyError, ValueError, TypeError, pa.ArrowException)


def columns_of_cuts(table: pa.Table) -> _Columns | None:
    """Return the columns of cuts that each come from one mono file, and have one supervision of the same length."""
    try:
        cut = _fields(table.to_struct_array().combine_chunks())
        supervision = _fields(_only(cut["supervisions"]))
        _require(pc.equal(cut["type"], "MonoCut"), pc.equal(cut["channel"], 0), cut["start"].is_valid())
        for difference in (supervision["start"], pc.subtract(supervision["duration"], cut["duration"])):
            _require(pc.less_equal(pc.abs(difference), ROUNDING_SECONDS))
        times = {name: cut[name] for name in ("start", "id", "duration")}
        _require(cut["id"].is_valid())
        return _merged(_custom(cut), _labels(supervision)) | _audio(_fields(cut["recording"])) | times
    except _NOT_SIMPLE:
        return None


def columns_of_recordings(table: pa.Table) -> _Columns | None:
    """Return the columns of recordings that are each one mono file."""
    try:
        return _audio(_fields(table.to_struct_array().combine_chunks()))
    except _NOT_SIMPLE:
        return None


def columns_of_supervisions(recordings: Mapping[str, LhotseDict | str], table: pa.Table) -> _Columns | None:
    """Return the columns of supervisions whose recordings are each one mono file."""
    try:
        item = _fields(table.to_struct_array().combine_chunks())
        times = {name: item[name] for name in ("id", "start", "duration")}
        _require(pc.equal(item["channel"], 0), *(values.is_valid() for values in times.values()))
        paths = [_path_of(recordings[key]) for key in item["recording_id"].to_pylist()]
        return _labels(item) | times | {"audio": pa.array(paths, pa.string()), "recording": item["recording_id"]}
    except _NOT_SIMPLE:
        return None


def _path_of(recording: LhotseDict | str) -> str:
    if isinstance(recording, str):
        return recording
    (source,) = recording["sources"]
    if recording.get("transforms") or source["type"] not in ("file", "url") or source["channels"] != [0]:
        raise ValueError
    return str(source["source"])


def _audio(recording: _Fields) -> _Columns:
    source = _fields(_only(recording["sources"]))
    _require(pc.is_in(source["type"], pa.array(["file", "url"])), pc.equal(_only(source["channels"]), 0))
    _require(source["source"].is_valid(), recording["id"].is_valid())
    if "transforms" in recording:
        raise ValueError
    return {"audio": source["source"], "recording": recording["id"]}


def _labels(supervision: _Fields) -> _Columns:
    known = {name: _as_column(supervision[name]) for name in ("text", *LABELS, "alignment") if name in supervision}
    return _merged(_custom(supervision), known)


def _custom(item: _Fields) -> _Columns:
    custom = _fields(item["custom"]) if "custom" in item else {}
    return with_original_names({name: _as_column(values) for name, values in custom.items()}, role_of)


def _as_column(values: pa.Array) -> Column:
    """Return scalars or lists of texts as a column. Raise ValueError for other nested values, which Arrow changes."""
    if values.type in _SCALAR_TYPES:
        return values
    if values.type != pa.list_(pa.string()):
        raise ValueError
    lists: Column = values.to_pylist()
    return lists


def _merged(some: _Columns, others: _Columns) -> _Columns:
    if not some.keys().isdisjoint(others):
        raise ValueError
    return some | others


def _fields(structs: pa.Array) -> _Fields:
    """Return the fields for which at least one of the structs has a value."""
    if not pa.types.is_struct(structs.type):
        raise TypeError
    fields = zip(structs.type, structs.flatten(), strict=True)
    return {field.name: values for field, values in fields if values.null_count < len(values)}


def _only(lists: pa.Array) -> pa.Array:
    _require(pc.equal(pc.list_value_length(lists), 1))
    return lists.flatten()


def _require(*conditions: pa.Array) -> None:
    if not all(pc.all(condition, skip_nulls=False).as_py() for condition in conditions):
        raise ValueError
