"""Arrow expressions over a table's columns."""

import pickle
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.reading import as_arrow
from wavefeed.errors import SettingError
from wavefeed.index.values import JSON, as_python, to_array
from wavefeed.manifests.readers.arrow import as_column
from wavefeed.tables.column import Column, Numbers, Stored
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

_VALUE = "wavefeed:value"
_ROWS_AT_ONCE = 1 << 16


def read_by(expression: pc.Expression, table: Table) -> dict[str, str]:
    """Return the names that `expression` may read, with their columns. Arrow shows them only in its string form."""
    text = str(expression)
    return {name: column for name, column in table.names.items() if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}


@dataclass(frozen=True, eq=False)
class Evaluated(Column):
    """A column of an expression's results. `name` is the new column's name, or None if the expression is a filter."""

    expression: pc.Expression
    table: Table
    name: str | None = None

    def at(self, number: int) -> Any:
        return as_python(self.values(np.array([number])))[0]

    def values(self, numbers: Numbers) -> pa.Array:
        from pyarrow import acero  # slow to import

        rows = View([self.table], numbers)
        read = read_by(self.expression, self.table).items()
        columns = {name: as_arrow(pa.chunked_array([rows.array(column)]), name) for name, column in read}
        source = acero.TableSourceNodeOptions(pa.table(columns | {_VALUE: pa.nulls(len(numbers))}))
        steps = [("table_source", source), ("project", acero.ProjectNodeOptions([self.expression], [_VALUE]))]
        try:
            plan = acero.Declaration.from_sequence([acero.Declaration(*step) for step in steps])
            result = plan.to_table(use_threads=False)[_VALUE].combine_chunks()
            if self.name is None and result.type not in (pa.bool_(), pa.null()):
                raise TypeError(f"it gives {result.type}, not True or False")
        except (pa.ArrowException, TypeError) as error:
            what = (
                f"{self.name}={self.expression} cannot be computed"
                if self.name
                else f"the filter {self.expression} cannot be applied"
            )
            raise SettingError(
                f"{self.table.origin.name}: {what}: {str(error).splitlines()[0][:200]}. "
                f"The columns are {', '.join(map(repr, self.table.listed))}."
            ) from None
        values = result if result.type == pa.bool_() else to_array(as_column(result))
        if self.name == "text" and values.type in (pa.float64(), pa.bool_(), JSON):
            raise SettingError(f"the new text must be text, but {self.expression} gives {result.type}.")
        return values.cast(pa.string()) if self.name == "text" else values

    def cached(self, rows: View) -> Stored:
        """Return a cached column with the results for these rows. The table's other rows are null."""
        read = read_by(self.expression, self.table)
        key = [pickle.dumps(self.expression).hex(), read, self.name == "text", pa.__version__]

        def batch_of(block: View) -> dict[str, pa.Array]:
            return {_VALUE: block.array(self)}

        return rows.cached_columns(read.values(), key, lambda: rows.table_batches(batch_of, _ROWS_AT_ONCE)).columns()[
            _VALUE
        ]
