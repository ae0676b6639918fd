"""Texts with `{column}` fields, which are filled from a row."""

import re
from collections.abc import Callable, Mapping

from wavefeed.errors import Error
from wavefeed.tables.row import Row

_FIELD = re.compile(r"\{(\w+)\}")
_ARRAY_FILE = re.compile(r"\.(npy|npz|safetensors|pkl|pt|ark:\d+)$")


class Template:
    """A text with `{column}` fields. Other braces are plain text. `fixed` has the fields that are not columns."""

    def __init__(self, text: str, fixed: Mapping[str, str] | None = None) -> None:
        for name, value in (fixed or {}).items():
            text = text.replace(f"{{{name}}}", value)
        self.text = text
        self._first, *rest = _FIELD.split(text)
        self.columns = rest[::2]
        self._fields = list(zip(self.columns, rest[1::2], strict=True))

    def filled(self, row: Row, escaped: Callable[[str], str]) -> str:
        """Return the text for this row. `escaped` is applied to the row's values, but not to the template's words."""
        text = self._first
        for column, after in self._fields:
            value = row.text() if column == "text" else row[column]
            if not isinstance(value, str | int | float):
                raise Error(f"the template has {{{column}}}, but its {column!r} is {value!r}. Give it a text.")
            if row.table.names[column] in row.table.prepared or (column != "text" and _ARRAY_FILE.search(str(value))):
                raise Error(
                    f"the template has {{{column}}}, but that column holds a stored array. Name a column of text."
                )
            text += escaped(str(value)) + after
        return text
