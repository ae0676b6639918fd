"""NeMo's `text_filepath`, which names the file that holds a row's transcript."""

from functools import partial

from wavefeed.columns.with_columns import with_columns
from wavefeed.errors import Error
from wavefeed.storage.files import open_blob
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.text_decoding import NotText, decoded

_COLUMN = "text_filepath"


def with_text_files(table: Table, encoding: str) -> Table:
    """Give each row without text the content of its text file. The file is read on each use, so an edit is seen."""
    rows = View([table])
    if _COLUMN not in table.columns or "text" in table.origin.summary.declared or rows.has_values("text").all():
        return table
    return with_columns(rows, {"text": partial(_text_of, encoding=encoding)}).table


def _text_of(row: Row, encoding: str) -> str | None:
    text: str | None = row.get("text")
    if text is not None or row[_COLUMN] is None:
        return text
    with open_blob(row.path(_COLUMN), whole=True) as blob:
        try:
            return " ".join(decoded(blob.read(0, blob.size), encoding).splitlines()).strip()
        except NotText as error:
            raise Error(f"{blob.name}: {error}") from None
