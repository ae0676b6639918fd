"""A short name for all that some columns hold, also where functions compute them."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from wavefeed.corpus.columns import Column, Constant, Numbers, Stored
from wavefeed.corpus.derive import Computed
from wavefeed.corpus.row import Row, results_in_turn
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View


def digest_of_columns(view: View, names: Sequence[str]) -> str | None:
    """It changes with any value in these columns, and with the choice of rows. None if a row's value is an error.

    The code of a function cannot be fingerprinted, so such a column is computed and its values are hashed.
    """
    digest = hashlib.sha256(view.numbers().astype("<i8").tobytes())
    try:
        for part in view.parts():
            for name in names:
                column = part.table.values.get(part.table.names.get(name, ""))
                digest.update(name.encode())
                for piece in _pieces(part.table, column, part.numbers) if column else ():
                    digest.update(piece)
    except Exception:  # the caller then goes row by row, and names the row
        return None
    return digest.hexdigest()


def _pieces(table: Table, column: Column, numbers: Numbers) -> Iterator[bytes]:
    if column.identity or isinstance(column, Constant):
        yield ascii(column.identity or column.at(0)).encode()
        return
    for places in table.stretches(numbers):
        values = _values(column, numbers[places])
        if set(map(type, values)) == {str}:  # pickle would tell equal texts apart by whether they are one object
            yield "\0".join(values).encode(errors="surrogatepass")
        else:
            yield pickle.dumps(values)


def _values(column: Column, numbers: Numbers) -> list[Any]:
    """The values of rows that lie close together, in rising order."""
    if isinstance(column, Computed):
        near = {name: _Listed(own, numbers) for name, own in column.table.values.items()}
        return results_in_turn(column.function, Row(replace(column.table, values=near), 0), numbers.tolist())
    array = column.take(numbers) if isinstance(column, Stored) else None
    return [column.at(number) for number in numbers.tolist()] if array is None else list(array.to_pylist())


class _Listed(Column):
    """A column that makes a stretch's values all at once when the first is asked for, which is many times faster."""

    def __init__(self, column: Column, numbers: Numbers) -> None:
        self._column = column
        self._numbers = numbers

    def at(self, number: int) -> Any:
        values: Iterable[Any] = _values(self._column, self._numbers)
        by_number = dict(zip(self._numbers.tolist(), values, strict=True))
        vars(self)["at"] = by_number.__getitem__
        return by_number[number]
