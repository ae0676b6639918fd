"""The HTML for a corpus and a row in a notebook. Neither raises an error, and neither reads all the audio."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.player import player_of
from wavefeed.errors import redacted
from wavefeed.shown_text import as_html

_CELL_CHARACTERS = 80
_MAX_CLIPS = 4
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"  # or a notebook would show text between two dollar signs as maths
_STYLE = (
    "<style>.wavefeed td, .wavefeed th {text-align: left !important} .wavefeed audio {display: block}"
    ".wavefeed img {display: block; width: 640px; max-width: 100%; height: 128px}</style>"
)
CellGetters = Mapping[str, Callable[[], Any]]
"""For each column, a function that returns one row's value."""


def corpus_page(
    title: str, seconds: NDArray[np.float64], rows: Mapping[int, CellGetters], sources: Sequence[tuple[str, int]]
) -> str:
    """Return the HTML for a corpus. `seconds` is NaN where unknown. `rows` has the rows to show, by position."""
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


def row_page(cells: CellGetters, clips: Callable[[], list[Clip]]) -> str:
    lines = (_line("td", [f"<b>{_shown(name)}</b>", _cell(cell, 2000)]) for name, cell in cells.items())
    parts = [f"<table>{''.join(lines)}</table>"]
    try:
        all_clips = clips()
        parts.extend(player_of(clip, clip.duration) for clip in all_clips[:_MAX_CLIPS])
        if len(all_clips) > _MAX_CLIPS:
            parts.append(f"<p>And {len(all_clips) - _MAX_CLIPS:,} more clips.</p>")
    except Exception as error:  # still show the row's values, which may explain the error
        parts.append(f"<p>Its audio cannot be played: {_shown(error)}</p>")
    return _page(parts)


def _cell(value_of: Callable[[], Any], max_characters: int) -> str:
    try:
        value = value_of()
    except Exception as error:  # a column's function may raise anything
        return f"<i>{_shown(error)}</i>"
    return "" if value is None else _shown(f"{value:.6g}" if isinstance(value, float) else value, max_characters)


def _shown(value: object, max_characters: int = 400) -> str:
    return as_html(redacted(str(value)), max_characters)


def _line(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<{tag} dir="auto">{cell}</{tag}>' for cell in cells) + "</tr>"


def _page(parts: Iterable[str]) -> str:
    return f'<div class="wavefeed {_NO_MATHJAX}">{_STYLE}{"".join(parts)}</div>'
