"""Checking the values of columns that have a role. Manifests, `with_columns` and `join` all use these checks."""

import math
import re
import zlib
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.index.schema import SCHEMA
from wavefeed.limits import SECONDS
from wavefeed.manifests.chunk import Column, listed

_ROUNDING_SECONDS = 0.1
_MAX_CHANNELS = 2**16
_DISAGREES = (
    "disagrees with the start and the duration (for another unit, pass time_rate= and columns={'duration': None})"
)
_PLAIN_NUMBER = r"^\d+(\.\d+)?$"
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_CLOCK = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]\d(?:\.\d+)?)")

Floats = NDArray[np.float64]
"""One number for each row, with NaN where a row has none."""


class BadValues(Exception):
    """The rows whose value for `role` breaks one rule. `rule` completes a sentence that begins "the ROLE"."""

    def __init__(self, rows: list[int], role: str, rule: str) -> None:
        self.rows = rows
        self.role = role
        self.rule = rule


def checked_texts(values: Column, role: str, as_typed: Callable[[int], str] | None = None) -> pa.Array:
    """Return ids, paths or transcripts as text. `as_typed` returns the spelling of a value parsed as a float."""
    if isinstance(values, pa.Array) and values.type in (pa.string(), pa.int64(), pa.null()):
        texts = values.cast(pa.string())
    else:
        texts = pa.array(_as_texts(listed(values), role, as_typed), pa.string())
    return without_empty(texts) if role == "audio" else texts


def checked_numbers(values: Column, role: str, *, decimal_commas: bool = False) -> Floats:
    """Return times or channels as numbers. With `decimal_commas`, a comma is always the decimal separator."""
    if isinstance(values, pa.Array) and (values.type in (pa.float64(), pa.int64()) or _are_plain_numbers(values)):
        numbers = np.array(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        numbers[np.isnan(numbers) & values.is_valid().to_numpy(zero_copy_only=False)] = np.inf
    else:
        numbers = _as_numbers(listed(values), role, decimal_commas)
    if role == "end":
        numbers[numbers == -1] = np.nan  # Kaldi's way to say "the end of the file"
    raise_for_rows((numbers < 0) | np.isinf(numbers), role, "must be a number, 0 or more")
    if role == "channel":
        raise_for_rows((numbers % 1 > 0) | (numbers >= _MAX_CHANNELS), role, "must be a channel's number")
    return numbers


def checked_times(start: Floats, duration: Floats, end: Floats) -> tuple[Floats, Floats]:
    """Return each row's start and duration from its given times. A row with a start or an end is a segment."""
    start = np.where(np.isnan(start) & ~np.isnan(end), 0, start)
    span = np.round(end - start, 9)
    for role, seconds in ("start", start), ("end", end), ("duration", duration):
        raise_for_rows(
            seconds > SECONDS, role, f"is past the limit of {SECONDS:,} seconds (for another unit, pass time_rate=)"
        )
    raise_for_rows(span <= 0, "end", "must come after the start")
    raise_for_rows(abs(span - duration) > _ROUNDING_SECONDS, "end", _DISAGREES)
    return start, np.where(np.isnan(duration), span, duration)


def number_array(numbers: Floats, role: str) -> pa.Array:
    """Return the numbers in the Arrow type that the index uses for `role`."""
    return pa.array(numbers, mask=np.isnan(numbers)).cast(SCHEMA.field(role).type)


def checksums(names: pa.Array) -> pa.Array:
    """Return the `KEY` column for rows with these names."""
    encoded = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return pa.array(np.fromiter(map(zlib.crc32, encoded), np.uint32, len(names)))


def without_empty(texts: pa.Array) -> pa.Array:
    """Return `texts` with None in place of each empty text."""
    return pc.if_else(pc.equal(texts, ""), None, texts)


def raise_for_rows(is_bad: NDArray[np.bool_], role: str, rule: str) -> None:
    """Raise `BadValues` for the rows where `is_bad` is true, if there are any."""
    if is_bad.any():
        raise BadValues(np.flatnonzero(is_bad).tolist(), role, rule)


def _are_plain_numbers(values: pa.Array) -> bool:
    return bool(values.type == pa.string() and pc.all(pc.match_substring_regex(values, _PLAIN_NUMBER)).as_py())


def _as_texts(values: list[Any], role: str, as_typed: Callable[[int], str] | None) -> list[Any]:
    if set(map(type, values)) <= {str, NoneType}:
        return values
    texts: list[str | None] = []
    is_bad = np.zeros(len(values), bool)
    for row, value in enumerate(values):
        if value is None:
            texts.append(None)
        elif isinstance(value, str) or type(value) is int:
            texts.append(str(value))
        elif as_typed and type(value) is float and not math.isnan(value):
            texts.append(as_typed(row))
        else:
            is_bad[row] = True
    raise_for_rows(is_bad, role, "must be text")
    return texts


def _as_numbers(values: list[Any], role: str, decimal_commas: bool) -> Floats:
    """Return the values as floats, with NaN for a blank and infinity for anything that is not a number."""
    if set(map(type, values)) == {float}:
        numbers = np.array(values)
        numbers[np.isnan(numbers)] = np.inf
        return numbers
    return np.array([number_in(value) for value in _with_points(values, role, decimal_commas)], np.float64)


def _with_points(values: list[Any], role: str, decimal_commas: bool) -> list[Any]:
    """Return the values with each decimal comma replaced by a point.

    The comma in 1,234 may also separate thousands. Such a value is an error unless the other values decide it.
    """
    texts = [value.strip() if isinstance(value, str) else "" for value in values]
    if not any("," in text for text in texts):
        return values
    is_ambiguous = np.array([bool(_THOUSANDS.fullmatch(text)) for text in texts])
    commas_are_decimal = decimal_commas or any(
        "," in text and not ambiguous for text, ambiguous in zip(texts, is_ambiguous, strict=True)
    )
    if not commas_are_decimal or any("." in text for text in texts):
        raise_for_rows(is_ambiguous, role, "is ambiguous, because its comma may separate thousands or decimals")
    return [text.replace(",", ".") if "," in text else value for text, value in zip(texts, values, strict=True)]


def number_in(value: object) -> float:
    """Return a number or a clock time such as 1:02:03.5 as a float, with NaN for a blank and infinity for all else."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.inf
    if isinstance(value, str) and ":" in value:
        clock = _CLOCK.fullmatch(value.strip())
        return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3]), 9) if clock else math.inf
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return math.inf
    return math.inf if math.isnan(number) else number
