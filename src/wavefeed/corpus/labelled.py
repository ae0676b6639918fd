"""A table as one part of a larger corpus: with the columns of all parts, and one that names its source."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from wavefeed.corpus.table import Table
from wavefeed.storage.cache import key_of

_LABEL, _ABSENT = "wavefeed:label:", "wavefeed:absent:"


class Labelled(Table):
    """Stored columns keep their stored names, so one that picks the root still does when `column` takes its name."""

    def __init__(self, parent: Table, columns: Sequence[str], column: str | None, label: str | None) -> None:
        self.__dict__.update(parent.__dict__)
        self._arguments = (parent, columns, column, label)
        self.content = parent.content and key_of(parent.content, columns, column, label)
        self.columns, self.stored_names = tuple(columns), dict(parent.stored_names)
        self._functions = dict(parent._functions)
        present = set(parent.columns)
        if column is not None:
            inner = _label_of(parent, column)
            if column in present and not inner:
                self.stored_names[f"original_{column}"] = self.stored_names[column]
                present.add(f"original_{column}")
            self.stored_names[column] = _LABEL + column
            self._functions[_LABEL + column] = partial(_path, label, parent if inner else None, _LABEL + column)
            present.add(column)
        for name in set(columns) - present:
            if name in parent._arrays:  # a role that this manifest does not fill
                self.stored_names[name] = name
            else:
                self.stored_names[name] = _ABSENT + name
                self._functions[_ABSENT + name] = _nothing

    def __reduce__(self) -> tuple[Any, ...]:
        return Labelled, self._arguments


def all_columns(tables: Sequence[Table], column: str | None) -> list[str]:
    """The columns of these tables together, once `column` names each row's source."""
    names = (
        f"original_{name}" if name == column and not _label_of(table, name) else name
        for table in tables
        for name in table.columns
    )
    return list(dict.fromkeys([*names, *([] if column is None else [column])]))


def _label_of(table: Table, column: str) -> bool:
    return table.stored_names.get(column) == _LABEL + column


def _path(label: str | None, inner: Table | None, stored_name: str, number: int) -> str | None:
    if inner is None:
        return label
    return str(inner.cell(number, stored_name) if label is None else f"{label}/{inner.cell(number, stored_name)}")


def _nothing(number: int) -> None:
    return None
