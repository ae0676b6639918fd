"""The nesting limit for reading JSON, and the conversion of values for writing JSON."""

from collections.abc import Mapping
from datetime import date, time
from pathlib import PurePath
from typing import Any, TypeVar

from wavefeed.errors import Error, as_list_or_dict, is_list
from wavefeed.limits import NESTING

TOO_DEEP = f"It is nested past the limit of {NESTING} levels"
_Value = TypeVar("_Value")


def check_nesting(value: _Value, text: str) -> _Value:
    """Return `value`, which was parsed from `text`, or raise ValueError if it is nested too deeply."""
    if len(text) <= 2 * NESTING or text.count("[") + text.count("{") <= NESTING:
        return value
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise ValueError(TOO_DEEP)
    return value


def json_default(value: Any) -> Any:
    """Convert arrays to lists, and dates and paths to text. Pass this function to `json.dumps` as `default=`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, date | time | PurePath):
        return str(value)
    if isinstance(value, Mapping) or is_list(value):
        return as_list_or_dict(value)
    raise Error(f"a column holds {type(value).__name__} values, which cannot be indexed. Remove that column.")
