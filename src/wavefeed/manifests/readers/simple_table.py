"""Reading a passage of a table with Arrow, where the result is certain to equal that of the Python reader."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wavefeed.manifests.chunk import Column

_SPACE = r"\pZ\s\x0b\x1c-\x1f\x85"  # all that Python strips


def simple_columns(
    text: str, delimiter: str, names: list[str], *, may_be_empty: Collection[str], required: list[str]
) -> dict[str, Column] | None:
    """Return the columns of these lines with each field stripped, or None unless each line is clearly a whole row.

    Args:
        may_be_empty: The columns in which an empty field is an empty text, and not a missing value.
        required: The columns, besides the first, in which every row must have a value.
    """
    if not all(name and name.isprintable() for name in names) or "\ufeff" in text:
        return None
    try:
        data = text.encode() if text.endswith("\n") else f"{text}\n".encode()
        if b'"' in data and not _has_simple_quotes(data, delimiter):
            return None
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False if delimiter == "\t" else '"'),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except (pa.ArrowException, UnicodeError):
        return None
    columns = {name: pc.utf8_trim_whitespace(table[name].combine_chunks()) for name in names}
    odd_values = [(name, value) for name in (names[0], *required) for value in ("", name)]  # a blank row, or a header
    if len(table) != data.count(b"\n") or any(
        pc.index(columns[name], value).as_py() >= 0 for name, value in odd_values
    ):
        return None
    return {
        name: values if name in may_be_empty else pc.if_else(pc.equal(values, ""), None, values)
        for name, values in columns.items()
    }


def _has_simple_quotes(data: bytes, delimiter: str) -> bool:
    """Return whether Arrow reads the quotes as the Python reader would.

    In a TSV, no quote may come from a CSV writer. In a CSV, each quoted field must be on one line, with no space at
    either end.
    """
    if delimiter == "\t":
        return b'""' not in data and b'\n"' not in data and not data.lstrip().startswith(b'"') and b"\n " not in data
    edge = rf'(?:[^"{_SPACE}]|"")'
    quoted = rf'"(?:{edge}(?:(?:[^"\n]|"")*{edge})?)?"'
    field = rf'(?:{quoted}|[^"\n{delimiter}]*)'
    return bool(pc.match_substring_regex(pa.scalar(data, pa.string()), rf"\A(?:{field}[{delimiter}\n])*\z").as_py())
