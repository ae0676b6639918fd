"""NeMo's `text_filepath`, which names the file that holds a row's transcript."""

from functools import partial

from wavefeed.corpus import derive
from wavefeed.corpus.columns import Stored
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import Error
from wavefeed.manifests.text import codec_for
from wavefeed.storage.files import open_blob

_COLUMN = "text_filepath"


def with_text_files(table: Table, encoding: str) -> Table:
    """`table`, in which a row without text gets that of its file. The file is read each time, so an edit is seen."""
    texts = table.values["text"]
    is_wanted = _COLUMN in table.columns and "text" not in table.summary.declared
    if not is_wanted or not isinstance(texts, Stored) or not texts.array.null_count:
        return table
    (result,) = derive.with_columns(View([table]), {"text": partial(_text_of, encoding=encoding)}).tables
    return result


def _text_of(row: Row, encoding: str) -> str | None:
    text: str | None = row.get("text")
    if text is not None or row[_COLUMN] is None:
        return text
    with open_blob(row.path(_COLUMN), whole=True) as blob:
        try:
            return " ".join(blob.read(0, blob.size).decode(codec_for(encoding)).splitlines()).strip()
        except UnicodeError:
            raise Error(f"{blob.name} is not {encoding} text. Name its encoding with encoding=.") from None
