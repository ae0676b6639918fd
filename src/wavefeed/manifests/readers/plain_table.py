"""Reading a passage of a table with Arrow, where that surely gives what the table's own reader would."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wavefeed.manifests.chunk import Column

_SPACE = r"\pZ\s\x0b\x1c-\x1f\x85"  # all that Python strips


def plain_columns(
    text: str, delimiter: str, names: list[str], *, may_be_empty: Collection[str], filled: list[str]
) -> dict[str, Column] | None:
    """The columns of these lines, without the space around each field. None unless each line is plainly a whole row.

    Args:
        may_be_empty: The columns in which an empty field is an empty text, and not a missing value.
        filled: Columns that every row must have a value in, beside the first.
    """
    if not all(name and name.isprintable() for name in names) or "\ufeff" in text:
        return None
    try:
        data = text.encode() if text.endswith("\n") else f"{text}\n".encode()
        if b'"' in data and not _has_plain_quotes(data, delimiter):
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
    odd_values = [(name, value) for name in (names[0], *filled) for value in ("", name)]  # a blank row, or a header
    if len(table) != data.count(b"\n") or any(
        pc.index(columns[name], value).as_py() >= 0 for name, value in odd_values
    ):
        return None
    return {
        name: values if name in may_be_empty else pc.if_else(pc.equal(values, ""), None, values)
        for name, values in columns.items()
    }


def _has_plain_quotes(data: bytes, delimiter: str) -> bool:
    """Between tabs, no quote is a writer's. Otherwise each quoted field lies on one line, with no space at its ends."""
    if delimiter == "\t":
        return b'""' not in data and b'\n"' not in data and not data.lstrip().startswith(b'"') and b"\n " not in data
    edge = rf'(?:[^"{_SPACE}]|"")'
    quoted = rf'"(?:{edge}(?:(?:[^"\n]|"")*{edge})?)?"'
    field = rf'(?:{quoted}|[^"\n{delimiter}]*)'
    return bool(pc.match_substring_regex(pa.scalar(data, pa.string()), rf"\A(?:{field}[{delimiter}\n])*\z").as_py())
