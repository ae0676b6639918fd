"""A view's rows as batches of columns that mean the same from any folder.

Plain rows are made a column at a time. Conversations, pipes and the like go row by row.
"""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus import file_names
from wavefeed.corpus.chores.paths import with_folder
from wavefeed.corpus.column_values import ROWS_AT_ONCE, gathered_values, stored_values
from wavefeed.corpus.columns import Numbers, Root
from wavefeed.corpus.predicates import has_values
from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.side_files import SideFiles
from wavefeed.corpus.standalone import Store, columns_in_cache, copied, with_absolute_paths
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.index.schema import CUT, SCHEMA
from wavefeed.index.values import JSON, to_array
from wavefeed.manifests import conversations
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import protocol_of

Batch = dict[str, pa.Array]

_UNUSUAL_PATH = r"^[${]|\|\s*$|:\d+:\d+$|/embedded/|^[^/]*:([^/]|$)"
_PLAIN_FILE = r"^[^|:?\n]*\.(wav|flac|mp3|ogg|opus|m4a|npy)$"
_MAY_NAME_A_FILE = r"\.[A-Za-z][A-Za-z0-9]{0,11}($|[\"?#:])|\|\s*($|\")|/embedded/|#(bytes|cell)="
_ALWAYS_FILES = re.compile(r"codes|speaker_embedding|target_audio")
_ROWS_IN_PYTHON = 1 << 13


class _NotPlain(Exception):
    """These rows must go one by one."""


def portable_batches(view: View, store: Store) -> Iterator[Batch]:
    """`store` keeps the files that were given as bytes."""
    side_files = SideFiles.of(view)
    names = {column: _harmless_name(view, column) for column in view.columns} | {CUT: CUT}
    for rows in view.stretches(ROWS_AT_ONCE):
        try:
            batches = iter([{own: gathered_values(rows, partial(_plain, own, side_files)) for own in view.columns}])
        except _NotPlain:
            batches = (_row_by_row(few, side_files, store) for few in rows.stretches(_ROWS_IN_PYTHON))
        for batch in batches:
            yield {names[column]: values for column, values in batch.items()}


def _plain(column: str, side_files: SideFiles, table: Table, numbers: Numbers) -> pa.Array:
    if conversations.may_be_among(table.names):
        raise _NotPlain
    values = stored_values(column, table, numbers)
    if values.type not in (pa.string(), JSON):
        return values
    if column == "audio":
        is_plain = not _any_match(values, _UNUSUAL_PATH)
    elif column in SCHEMA.names or not _any_match(values, _MAY_NAME_A_FILE):
        if column in table.prepared or (_ALWAYS_FILES.fullmatch(column) and values.type != JSON):
            raise _NotPlain
        return values
    elif not file_names.may_name_other_audio(column) or column in side_files.labels:
        if _any_match(values, "/embedded/"):
            raise _NotPlain
        return values
    else:
        is_plain = CUT not in table.values and pc.all(pc.match_substring_regex(values, _PLAIN_FILE)).as_py()
    roots = table.own_roots.get(column, table.roots)
    if (
        not is_plain
        or not isinstance(roots, Root)
        or (protocol_of(roots.folder) and _any_match(values, r"^[^/:]*(/|$)"))
    ):
        raise _NotPlain
    return with_folder(values, table, numbers, column)


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _row_by_row(view: View, side_files: SideFiles, store: Store) -> Batch:
    def values_of(row: Row) -> dict[str, object]:
        with blame(row):
            copies = {column: copied(row[column], column, store) for column in columns_in_cache(row)}
            return with_absolute_paths(row, side_files) | copies

    rows = [values_of(view.row(place)) for place in range(len(view))]
    columns = [*view.columns, *([CUT] if any(row.get(CUT) for row in rows) else [])]
    batch = {column: to_array([row.get(column) for row in rows]) for column in columns}
    return batch | {"duration": gathered_values(view, partial(stored_values, "duration"))}


def _harmless_name(view: View, column: str) -> str:
    """A name under which an ordinary column gains no role when the rows are opened again."""
    role = role_of(column)
    if role is None or (role == column and role != "end"):
        return column
    if role == "end":
        is_harmless = all(map(partial(_agrees_with_times, column), view.stretches(ROWS_AT_ONCE)))
    else:
        is_harmless = role in view.columns and bool(
            view.gathered(lambda table, own: has_values(table, role, own), bool).all()
        )
    return column if is_harmless else f"original_{column}"


def _agrees_with_times(column: str, view: View) -> bool:
    values = [gathered_values(view, partial(stored_values, own)) for own in (column, "start", "duration")]
    if values[0].type not in (pa.float64(), pa.int64(), pa.null()):
        return False
    end, start, duration = (own.cast(pa.float64()).to_numpy(zero_copy_only=False) for own in values)
    return bool((np.isnan(end) | ((abs(start + duration - end) < 1e-6) & (duration > 0))).all())
