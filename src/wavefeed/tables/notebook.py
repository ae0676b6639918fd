"""How a corpus and a row show in a notebook. Neither raises, and neither makes a pass over the audio."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.player import player_of
from wavefeed.errors import redacted
from wavefeed.shown_text import as_html

_CELL_CHARACTERS = 80
_MOST_CLIPS = 4
_AS_TEXT = "tex2jax_ignore mathjax_ignore"  # or a notebook would set whatever is between two dollar signs as maths
_STYLE = (
    "<style>.wavefeed td, .wavefeed th {text-align: left !important} .wavefeed audio {display: block}"
    ".wavefeed img {display: block; width: 640px; max-width: 100%; height: 128px}</style>"
)
Cells = Mapping[str, Callable[[], Any]]
"""Gives each of a row's values, by its column."""


def corpus_page(
    title: str, seconds: NDArray[np.float64], rows: Mapping[int, Cells], sources: Sequence[tuple[str, int]]
) -> str:
    """`seconds` are NaN where they are not known. `rows` are those to show, by their positions."""
    known = seconds[~np.isnan(seconds)]
    totals = [f"{len(seconds):,} rows"]
    if len(known):
        shortest, median, longest = np.quantile(known, [0, 0.5, 1])
        totals += [
            f"{known.sum() / 3600:,.2f} hours",
            f"{shortest:.2f} to {longest:.2f} s, with a median of {median:.2f} s",
        ]
    if len(known) < len(seconds):
        totals.append(f"{len(seconds) - len(known):,} durations are not known yet")
    parts = [f"<p><b>{_shown(title)}</b>: {'; '.join(totals)}</p>"]
    if sources:
        parts.append(f"<p>Sources: {_shown(', '.join(f'{name} ({count:,})' for name, count in sources))}</p>")
    if rows:
        lines = [_line("th", ["", *map(_shown, next(iter(rows.values())))])]
        for position, cells in rows.items():
            if position and position - 1 not in rows:
                lines.append(_line("td", ["…"]))
            lines.append(_line("td", [f"{position:,}", *(_cell(cell, _CELL_CHARACTERS) for cell in cells.values())]))
        parts.append(f"<table>{''.join(lines)}</table>")
    return _page(parts)


def row_page(cells: Cells, clips: Callable[[], list[Clip]]) -> str:
    lines = (_line("td", [f"<b>{_shown(name)}</b>", _cell(cell, 2000)]) for name, cell in cells.items())
    parts = [f"<table>{''.join(lines)}</table>"]
    try:
        found = clips()
        parts.extend(player_of(clip, clip.duration) for clip in found[:_MOST_CLIPS])
        if len(found) > _MOST_CLIPS:
            parts.append(f"<p>And {len(found) - _MOST_CLIPS:,} more clips.</p>")
    except Exception as error:  # the row's values may be just what shows the cause
        parts.append(f"<p>Its audio cannot be played: {_shown(error)}</p>")
    return _page(parts)


def _cell(value_of: Callable[[], Any], most_characters: int) -> str:
    try:
        value = value_of()
    except Exception as error:  # a column's function may raise anything
        return f"<i>{_shown(error)}</i>"
    return "" if value is None else _shown(f"{value:.6g}" if isinstance(value, float) else value, most_characters)


def _shown(value: object, most_characters: int = 400) -> str:
    return as_html(redacted(str(value)), most_characters)


def _line(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<{tag} dir="auto">{cell}</{tag}>' for cell in cells) + "</tr>"


def _page(parts: Iterable[str]) -> str:
    return f'<div class="wavefeed {_AS_TEXT}">{_STYLE}{"".join(parts)}</div>'
