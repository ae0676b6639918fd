"""Reading the columns that tasks need, with an error that says what is wrong."""

import reprlib

from wavefeed.corpus.row import Row
from wavefeed.errors import Error

WITHOUT_TEXT = ", or do without a tokenizer and open the corpus with columns={'text': None}"


def transcript(row: Row) -> str:
    if row.get("text") is None:
        raise Error("it has no transcript. Give it one, remove it, or name the column with columns={'text': NAME}.")
    return text_in(row, "text")


def text_in(row: Row, column: str, default: str | None = None) -> str:
    """The text in `column`. With a default, the column may be absent or blank."""
    text = row[column] if default is None else row.get(column) or default
    if not isinstance(text, str):
        raise Error(f"{column!r} must be text, not {reprlib.repr(text)}. Correct it, or set it with with_columns.")
    return text
