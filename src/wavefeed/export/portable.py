"""A view's rows as batches of columns that mean the same from any folder.

Ordinary rows are converted one column at a time. Conversations, pipes and other special values are converted row by
row.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.export.standalone import (
    Store,
    columns_in_cache,
    for_storing,
    hidden_columns,
    with_absolute_paths,
    with_copies,
)
from wavefeed.index.schema import SCHEMA
from wavefeed.index.values import JSON
from wavefeed.manifests import conversations
from wavefeed.manifests.chunk import GROUP
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.addresses import protocol_of
from wavefeed.tables import file_names
from wavefeed.tables.column import BLOCK_ROWS, as_stored
from wavefeed.tables.field import hidden
from wavefeed.tables.group_keys import GROUP_KEY, group_keys
from wavefeed.tables.roots import with_folders
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SideFiles
from wavefeed.tables.stored_fields import PART, Parts
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, View

_UNUSUAL_PATH = r"^[${]|\|\s*$|:\d+:\d+$|/embedded/|^[^/]*:([^/]|$)|\\"
_SIMPLE_FILE = r"^[^|:?\n\\]*\.(wav|flac|mp3|ogg|opus|m4a|npy)$"
_MAY_NAME_A_FILE = r"\.[A-Za-z][A-Za-z0-9]{0,11}($|[\"?#:])|\|\s*($|\")|/embedded/|#(bytes|cell)="
_ALWAYS_FILES = re.compile(r"codes|speaker_embedding|target_audio")
_ROWS_IN_PYTHON = 1 << 13


class _NeedsRowByRow(Exception):
    """The signal that a block of rows cannot be converted one column at a time."""


def stored_batches(view: View, store: Store) -> Iterator[ColumnBatch]:
    """Yield all columns that a manifest needs to open as the same corpus. `store` writes files given as bytes."""
    view = for_storing(view.over(map(_with_group_keys, view.tables)))
    parts = Parts(view)
    renamed = {name for name in view.columns if _would_gain_a_role(view, name)}
    described: set[str] = set()
    done = 0
    for batch in portable_batches(view, store):
        positions = np.arange(done, done := done + len(batch["id"]))
        part_column = {PART: pa.array(parts.column(positions, described))} if parts else {}
        yield with_original_names(batch, renamed.__contains__) | part_column


def _with_group_keys(table: Table) -> Table:
    return table.with_fields({GROUP_KEY: hidden(group_keys(table))}) if GROUP in table.fields else table


def portable_batches(view: View, store: Store | None) -> Iterator[ColumnBatch]:
    """Yield the user's columns with absolute paths, and the hidden ones."""
    side_files = SideFiles.of(view)
    columns = [*view.columns, *hidden_columns(*view.tables)]

    def values_of(row: Row) -> dict[str, object]:
        copies = {column: with_copies(row, column, store) for column in columns_in_cache(row)} if store else {}
        return with_absolute_paths(row, side_files) | copies

    for block in view.blocks(BLOCK_ROWS):
        try:
            yield {name: _portable_column(block, name, side_files) for name in columns}
        except _NeedsRowByRow:
            for small_block in block.blocks(_ROWS_IN_PYTHON):
                rows = list(small_block.each(values_of))
                batch = {name: as_stored([row.get(name) for row in rows]) for name in columns}
                yield batch | {"duration": small_block.array("duration")}


def _portable_column(rows: View, name: str, side_files: SideFiles) -> pa.Array:
    """Return a column with absolute paths, or raise `_NeedsRowByRow`."""
    if any(
        conversations.may_hold_conversation(table.names) or name in (TRACKS, *table.prepared) for table in rows.tables
    ):
        raise _NeedsRowByRow
    values = rows.array(name)
    if values.type not in (pa.string(), JSON):
        return values
    if name == "audio":
        is_simple = not _any_match(values, _UNUSUAL_PATH)
    elif name in SCHEMA.names or not _any_match(values, _MAY_NAME_A_FILE):
        if _ALWAYS_FILES.fullmatch(name) and values.type != JSON:
            raise _NeedsRowByRow
        return values
    elif not file_names.may_name_other_audio(name) or name in side_files.labels:
        if _any_match(values, "/embedded/"):
            raise _NeedsRowByRow
        return values
    else:
        is_simple = pc.all(pc.match_substring_regex(values, _SIMPLE_FILE)).as_py()
    roots = [table.roots(name) for table in rows.tables]
    if not is_simple or not all(root.is_constant for root in roots):
        raise _NeedsRowByRow
    if any(protocol_of(root.at(0).folder) for root in roots) and _any_match(values, r"^[^/:]*(/|$)"):
        raise _NeedsRowByRow
    if len(roots) == 1:
        return with_folders(values, [roots[0].at(0)])
    return rows.array(lambda table: table.full_paths(name))


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _would_gain_a_role(view: View, name: str) -> bool:
    """Return whether an ordinary column would change the rows' audio, text or times when they are opened again."""
    role = role_of(name)
    if role == "end":
        return not all(_agrees_with_times(block, name) for block in view.blocks(BLOCK_ROWS))
    if name == "source" and TRACKS in view.columns:
        return not (view.has_values(TRACKS) | view.has_values("audio")).all()
    return role not in (None, name) and not (role in view.columns and view.has_values(role).all())


def _agrees_with_times(rows: View, name: str) -> bool:
    if rows.array(name).type not in (pa.float64(), pa.int64(), pa.null()):
        return False
    end, start, duration = map(rows.floats, (name, "start", "duration"))
    return bool((np.isnan(end) | ((abs(start + duration - end) < 1e-6) & (duration > 0))).all())
