"""Numbers in a CSV or TSV. The index holds every field as text, and this module converts the numeric columns."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.index.schema import SCHEMA
from wavefeed.manifests import conversations
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import normalized_name, role_of
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, View

# A number with a leading zero, or with more digits than a float holds, is an id.
_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"[-+]?(inf|({_WHOLE[2:]}(\.\d*)?|\.\d+)([eE][-+]?\d{{1,3}})?)"
_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None")
_IDS_AND_TEXTS = re.compile(
    r"(.*_)?((speaker|spk|user|utt)?u?u?id|key|name|code|speaker|spk|recording|session|chapter|book|source|split|version"
    r"|text|transcript|transcription|sentence|translation|caption|prompt|question|answer|word|[qa])_?\d*"
)
_SAMPLED_ROWS = 64


def with_numbers(table: Table, manifest: Manifest) -> Table:
    """Convert each column that holds only numbers, unless its name suggests an id or a text."""
    texts = {name: table.column(name).mapped() for name in table.columns if not _stays_text(name, table)}
    candidates = {name: values for name, values in texts.items() if values is not None and _may_be_numbers(values)}
    if not candidates:
        return table

    def batches() -> Iterator[ColumnBatch]:
        head = [] if manifest.files else manifest.head[:3]
        has_decimal_commas = any(";" in line and "\t" not in line for _, line in head)
        numbers = {name: _as_numbers(values, has_decimal_commas) for name, values in candidates.items()}
        if found := {name: values.combine_chunks() for name, values in numbers.items() if values is not None}:
            yield found

    numbers = View([table]).cached_columns(candidates, ["numbers", list(candidates)], batches).columns()
    return table.with_fields({name: table.fields[name]._replace(column=column) for name, column in numbers.items()})


def _stays_text(name: str, table: Table) -> bool:
    roles = ("id", "audio", "text") if "text" in table.listed else ("id", "audio")
    conversation_columns = {*conversations.COLUMNS} - {*conversations.VERDICT_COLUMNS, *conversations.PART_COLUMNS}
    if conversations.may_hold_conversation(table.names):
        conversation_columns.update(conversations.PART_COLUMNS)
    is_known = name in (*SCHEMA.names, *conversation_columns) or role_of(name) in roles
    return is_known or _IDS_AND_TEXTS.fullmatch(normalized_name(name)) is not None


def _may_be_numbers(values: pa.ChunkedArray) -> bool:
    sample = [text for text in values[:_SAMPLED_ROWS].to_pylist() if text and text not in _MISSING]
    return values.type == pa.string() and all(re.fullmatch(_NUMBER, text.replace(",", ".")) for text in sample)


def _as_numbers(texts: pa.ChunkedArray, has_decimal_commas: bool) -> pa.ChunkedArray | None:
    texts = pc.if_else(pc.is_in(texts, pa.array(_MISSING)), None, texts)
    texts = pc.replace_substring(texts, ",", ".") if has_decimal_commas else texts
    for pattern, kind in (_WHOLE, pa.int64()), (_NUMBER, pa.float64()):
        if pc.all(pc.match_substring_regex(texts, f"^{pattern}$")).as_py():
            return texts.cast(kind)
    return None
