"""Converting an Excel workbook's table to CSV text, so that the CSV reader can read it."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

from wavefeed.errors import Error
from wavefeed.limits import WORKBOOK_BYTES
from wavefeed.manifests.chunk import CHUNK_ROWS
from wavefeed.manifests.roles import role_of
from wavefeed.problems import error_at
from wavefeed.storage.paths import AnyPath, content_of

_READABLE = (".xlsx", ".xlsm")
SUFFIXES = (*_READABLE, ".xls", ".xlsb", ".ods", ".numbers")
_HEADER_ROWS = 30
_ZERO_PADDED = re.compile("00+")


def passages(path: AnyPath) -> Iterator[tuple[int, str]]:
    """Yield the sheet that holds the table as blocks of CSV lines, each with its first line number."""
    if path.suffix.lower() not in _READABLE:
        raise Error(f"{path}: this kind of spreadsheet is not supported. Save it as .xlsx or as CSV.")
    line = 1
    try:
        rows = _rows(path)
        while block := list(islice(rows, CHUNK_ROWS)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(block)
            yield line, text.getvalue()
            line += text.getvalue().count("\n")
    except (Error, MemoryError):
        raise
    except Exception as error:  # openpyxl raises whatever its ZIP and XML parsers do
        raise Error(f"{path}: this is not an Excel workbook, or it is damaged ({error}). Save it again.") from None


def _rows(path: AnyPath) -> Iterator[list[str]]:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise Error(f"{path}: an Excel workbook needs openpyxl. Run: pip install 'wavefeed[excel]'") from None
    content = content_of(path)
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > WORKBOOK_BYTES:
        raise Error(f"{path}: the unpacked workbook is past the limit of {WORKBOOK_BYTES:,} bytes. Save it as CSV.")
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        values, formulas = (
            load_workbook(io.BytesIO(content), read_only=True, data_only=kind) for kind in (True, False)
        )
    name = _table_sheet(path, values)
    formulas[name].reset_dimensions()
    width = 0
    for cells, written in zip(values[name].iter_rows(), formulas[name].iter_rows(), strict=True):
        row = [_text_of(path, cell, other) for cell, other in zip(cells, written, strict=True)]
        while row and not row[-1]:
            row.pop()
        width = max(width, len(row))
        yield row + [""] * (width - len(row))


def _table_sheet(path: AnyPath, book: Any) -> str:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = []
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state too few rows
        top = islice(sheet.iter_rows(values_only=True), _HEADER_ROWS)
        if any(role_of(str(value)) == "audio" for row in top for value in row):
            tables.append(sheet.title)
    if len(tables) > 1:
        raise Error(
            f"{path}: the sheets {', '.join(map(repr, tables))} each hold a table. Save each sheet as a separate file."
        )
    return str(tables[0] if tables else sheets[0].title)


def _text_of(path: AnyPath, cell: Any, written: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        raise error_at(path, cell.row, f"the cell {cell.coordinate} shows {value}. Correct it.")
    if value is None and written.data_type == "f" and cell.data_type != "str":
        cause = f"the formula in {written.coordinate} has no stored result. Open the workbook in Excel, and save it."
        raise error_at(path, written.row, cause)
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel keeps
    if type(value) is int and _ZERO_PADDED.fullmatch(cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value).replace("\r\n", "\n").replace("_x000D_", "")
