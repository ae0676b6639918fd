"""`Corpus.save`: the rows as JSON Lines or as Parquet."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wavefeed.errors import Error, SettingError
from wavefeed.export.output_file import checked_output, stored_beside, writing
from wavefeed.export.portable import stored_batches
from wavefeed.index.column_file import Scratch, widened
from wavefeed.index.urls import has_secrets
from wavefeed.index.values import JSON, CommonType
from wavefeed.manifests.formats.parquet import saved_notes
from wavefeed.storage.addresses import protocol_of
from wavefeed.storage.readers import OWNER
from wavefeed.tables.view import ColumnBatch, View

_CONTROLS = r"[\x00-\x1f\x{85}\x{2028}\x{2029}]"
_LINES_AT_ONCE = 1 << 15


def save(view: View, out: str | os.PathLike[str]) -> None:
    if not isinstance(out, str | os.PathLike) or protocol_of(os.fspath(out)):
        raise SettingError("save writes a local file. Give its path, and upload the file afterwards.")
    path = checked_output(out, [view])
    write = {".jsonl": _write_json_lines, ".parquet": _write_parquet}.get(path.suffix.lower())
    if write is None:
        raise SettingError(f"{path}: save writes JSON Lines or Parquet. End the name in .jsonl or .parquet.")
    if not len(view):
        raise Error("there are no rows to save. Has a filter dropped them all?")
    if view.has_random_starts:
        raise SettingError("random chunks move in each epoch, so they cannot be saved. Save their recordings.")
    with writing(path, view) as file:
        write(file, _batches(view, path, file))


def save_json_lines(view: View, path: Path) -> None:
    with writing(path, view) as file:
        _write_json_lines(file, _batches(view, path, file))


def _batches(view: View, path: Path, file: BinaryIO) -> Iterator[ColumnBatch]:
    """Yield what is to be stored. The file becomes private before a secret is written to it."""
    for batch in stored_batches(view, partial(stored_beside, path, view)):
        if any(map(has_secrets, batch.values())):
            OWNER.restrict(file.fileno())
        yield batch


def _write_json_lines(file: BinaryIO, batches: Iterable[ColumnBatch]) -> None:
    """Write one JSON object for each row, with its id first and without null values."""
    for batch in batches:
        for first in range(0, len(batch["id"]), _LINES_AT_ONCE):
            members: list[pa.Array] = []
            for name in dict.fromkeys(["id", *batch]):
                before = f"{', ' if members else '{'}{json.dumps(name, ensure_ascii=False)}: "
                values = _as_json(batch[name][first : first + _LINES_AT_ONCE])
                members.append(pc.binary_join_element_wise(before, values, "").fill_null(""))
            lines = pc.binary_join_element_wise(*members, "}\n", "")
            _, offsets, text = lines.buffers()
            file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])


def _as_json(values: pa.Array) -> pa.Array:
    """Return each value as JSON text."""
    if values.type == pa.string() and not pc.any(pc.match_substring_regex(values, _CONTROLS)).as_py():
        escaped = pc.replace_substring(pc.replace_substring(values, "\\", "\\\\"), '"', '\\"')
        return pc.binary_join_element_wise('"', escaped, '"', "")
    if values.type == pa.float64() and pc.all(pc.is_finite(values), min_count=0).as_py():
        texts = values.cast(pa.string())
        return pc.if_else(pc.match_substring_regex(texts, "[.e]"), texts, pc.binary_join_element_wise(texts, ".0", ""))
    if values.type in (pa.string(), pa.float64()):
        listed = values.to_pylist()
        return pa.array(
            [None if value is None else json.dumps(value, ensure_ascii=False) for value in listed], pa.string()
        )
    return values.cast(pa.string())


def _write_parquet(file: BinaryIO, batches: Iterable[ColumnBatch]) -> None:
    """Write the batches as Parquet. They are kept in a temporary file until every column's type is known."""
    types = defaultdict[str, CommonType](CommonType)
    with closing(Scratch(file)) as scratch:
        for batch in batches:
            for name, values in batch.items():
                types[name].include(values)
            scratch.add(pa.record_batch(batch))
        fields = {name: kind.type for name, kind in types.items()}
        schema = pa.schema(fields, saved_notes([name for name, kind in fields.items() if kind == JSON]))
        with pq.ParquetWriter(file, schema) as writer:
            for columns in scratch:
                writer.write_batch(widened(columns, schema))
