"""The rules for a layout's new columns."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

import pyarrow as pa

from wavefeed.manifests.chunk import Chunk, Column, listed

ColumnRule = str | tuple[str, ...] | Callable[[dict[str, Any]], Any]
"""A template such as "{client_id}" or "en", several templates to try in order, or a function of the row."""


def filled(templates: tuple[str, ...], constants: Mapping[str, str]) -> list[str]:
    """Fill in and return the templates that use only these constants."""
    return [template.format_map(constants) for template in templates if constants.keys() >= set(_names_in(template))]


def _names_in(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name]


def column_from_rule(rule: ColumnRule, chunk: Chunk, constants: Mapping[str, str]) -> Column | None:
    """Return a rule's values for these rows, or None if it uses a name that is neither a column nor a constant."""
    if callable(rule):
        return [rule({**constants, **row}) for row in chunk.rows()]
    if isinstance(rule, tuple):
        columns = (column_from_rule(template, chunk, constants) for template in rule)
        return next((column for column in columns if column is not None), None)
    names = _names_in(rule)
    column_names = [name for name in names if name in chunk.columns]
    if not constants.keys() >= set(names) - set(column_names):
        return None
    if not column_names:
        return pa.repeat(rule.format_map(constants), len(chunk.lines))
    if rule == f"{{{column_names[0]}}}":
        return chunk.columns[column_names[0]]
    rows = zip(*(listed(chunk.columns[name]) for name in column_names), strict=True)
    return [rule.format_map({**constants, **dict(zip(column_names, values, strict=True))}) for values in rows]
