"""The report's plots, as SVG whose size does not grow with the corpus."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.randomness import shuffled

_WIDTH = 400
_HEIGHT = 230
# The edges of the area that is plotted in.
_LEFT = 52
_RIGHT = 378
_TOP = 12
_BOTTOM = 190
_BINS = 40
_POINTS = 1500
_MARKED_POINTS = 300
_SHOWN_FRACTION = 0.998  # a few outliers must not squeeze all else into one bar


class _Axis(NamedTuple):
    """An axis from 0 to `end`, with a tick at every `step`."""

    label: str
    step: float
    end: float
    exceeded: bool
    """Whether some values lie past the end."""

    def ticks(self) -> NDArray[Any]:
        return np.arange(0, self.end * 1.001, self.step)


def histogram(values: NDArray[Any], label: str) -> str:
    """Draw a histogram of `values`. Values beyond the axis count in its last bar."""
    across = _axis_for(values, label)
    counts, _ = np.histogram(values.clip(max=across.end), _BINS, (0, across.end))
    step, tallest = _scale(max(4, counts.max()))
    up = _Axis("rows", step, tallest, exceeded=False)
    width = (_RIGHT - _LEFT) / _BINS
    bars = []
    for n in np.flatnonzero(counts):
        y = min(_y(counts[n], up), _BOTTOM - 1)
        bars.append(
            f'<rect class="bar" x="{_LEFT + n * width:.1f}" y="{y:.1f}" width="{width - 1:.1f}" '
            f'height="{_BOTTOM - y:.1f}"><title>From {n * across.end / _BINS:g}: {counts[n]:,} rows</title></rect>'
        )
    return _framed("".join(bars), across, up)


def scatter(seconds: NDArray[Any], characters: NDArray[Any], marked: NDArray[np.bool_]) -> str:
    """Plot a sample of the rows, with the marked ones on top. Rows beyond an axis are drawn on its edge."""
    across = _axis_for(seconds, "seconds")
    up = _axis_for(characters, "characters")

    def dots(rows: NDArray[np.intp], limit: int, kind: str, radius: int) -> str:
        circles = []
        for row in rows[shuffled(len(rows), "scatter")[:limit]]:
            x = _x(min(across.end, seconds[row]), across)
            y = _y(min(up.end, characters[row]), up)
            circles.append(f'<circle class="{kind}" cx="{x:.1f}" cy="{y:.1f}" r="{radius}"/>')
        return "".join(circles)

    usual = dots(np.flatnonzero(~marked), _POINTS, "dot", radius=2)
    odd = dots(np.flatnonzero(marked), _MARKED_POINTS, "odd", radius=3)
    return _framed(usual + odd, across, up)


def _axis_for(values: NDArray[Any], label: str) -> _Axis:
    step, end = _scale(np.quantile(values, _SHOWN_FRACTION))
    return _Axis(label, step, end, exceeded=values.max() > end)


def _scale(largest: float) -> tuple[float, float]:
    """Return a round step, and the end of an axis that reaches `largest`."""
    largest = max(float(largest), 1e-3)
    power = 10 ** math.floor(math.log10(largest / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= largest)
    return step, step * math.ceil(largest / step - 1e-9)


def _x(value: float, across: _Axis) -> float:
    return _LEFT + value / across.end * (_RIGHT - _LEFT)


def _y(value: float, up: _Axis) -> float:
    return _BOTTOM - value / up.end * (_BOTTOM - _TOP)


def _short(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:g}"


def _framed(marks: str, across: _Axis, up: _Axis) -> str:
    """Return the whole SVG: `marks` over a grid, with both axes' ticks and labels."""
    parts = []
    for value in up.ticks():
        y = _y(value, up)
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{_short(value)}</text>')
    for value in across.ticks():
        text = _short(value)
        is_last = value > across.end - across.step / 2
        if is_last and across.exceeded:
            text += "+"
        parts.append(f'<text x="{_x(value, across):.1f}" y="{_BOTTOM + 16}" text-anchor="middle">{text}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{across.label}</text>')
    parts.append(
        f'<text transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)" text-anchor="middle">{up.label}</text>'
    )
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{up.label} by {across.label}">'
    return f"{opening}{''.join(parts)}{marks}</svg>"
