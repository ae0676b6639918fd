"""A layout's new columns. Each is a template such as "{client_id}" or "en", several to try in turn, or a function."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

import pyarrow as pa

from wavefeed.manifests.chunk import Chunk, Column, listed

Recipe = str | tuple[str, ...] | Callable[[dict[str, Any]], Any]
"""A function is given the row."""


def filled(templates: tuple[str, ...], constants: Mapping[str, str]) -> list[str]:
    """Those of the templates that name nothing but these constants."""
    return [own.format_map(constants) for own in templates if constants.keys() >= set(_names_in(own))]


def _names_in(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name]


def column_by(recipe: Recipe, chunk: Chunk, constants: Mapping[str, str]) -> Column | None:
    """A recipe's values for these rows. None if it names something that is neither a column nor a constant."""
    if callable(recipe):
        return [recipe({**constants, **row}) for row in chunk.rows()]
    if isinstance(recipe, tuple):
        columns = (column_by(template, chunk, constants) for template in recipe)
        return next((column for column in columns if column is not None), None)
    names = _names_in(recipe)
    own = [name for name in names if name in chunk.columns]
    if not constants.keys() >= set(names) - set(own):
        return None
    if not own:
        return pa.repeat(recipe.format_map(constants), len(chunk.lines))
    if recipe == f"{{{own[0]}}}":
        return chunk.columns[own[0]]
    rows = zip(*(listed(chunk.columns[name]) for name in own), strict=True)
    return [recipe.format_map({**constants, **dict(zip(own, values, strict=True))}) for values in rows]
