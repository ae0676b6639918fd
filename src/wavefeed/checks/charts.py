"""The report's plots, as SVG whose size does not grow with the corpus."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.randomness import shuffled

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 230, 52, 378, 12, 190
_BINS, _POINTS, _MARKED_POINTS = 40, 1500, 300
_SHOWN_SHARE = 0.998  # a few outliers must not squeeze all else into one bar


def histogram(values: NDArray[Any], label: str) -> str:
    step, top = _scale(np.quantile(values, _SHOWN_SHARE))
    counts = np.histogram(values.clip(max=top), _BINS, (0, top))[0]
    tall_step, tallest = _scale(max(4, counts.max()))
    width = (_RIGHT - _LEFT) / _BINS
    bars = []
    for n in np.flatnonzero(counts):
        y = min(_y(counts[n], tallest), _BOTTOM - 1)
        bars.append(
            f'<rect class="bar" x="{_LEFT + n * width:.1f}" y="{y:.1f}" width="{width - 1:.1f}" '
            f'height="{_BOTTOM - y:.1f}"><title>From {n * top / _BINS:g}: {counts[n]:,} rows</title></rect>'
        )
    return _framed("".join(bars), (label, step, top, values.max() > top), ("rows", tall_step, tallest))


def scatter(seconds: NDArray[Any], characters: NDArray[Any], marked: NDArray[np.bool_]) -> str:
    """A sample of the rows, with the marked ones on top. Those past an axis lie on its edge."""
    (x_step, right), (y_step, top) = (_scale(np.quantile(values, _SHOWN_SHARE)) for values in (seconds, characters))
    dots = []
    for kind, rows, most in (
        ("dot", np.flatnonzero(~marked), _POINTS),
        ("odd", np.flatnonzero(marked), _MARKED_POINTS),
    ):
        for row in rows[shuffled(len(rows), "scatter")[:most]]:
            x = _LEFT + min(1, seconds[row] / right) * (_RIGHT - _LEFT)
            y = _y(min(top, characters[row]), top)
            dots.append(f'<circle class="{kind}" cx="{x:.1f}" cy="{y:.1f}" r="{2 + (kind == "odd")}"/>')
    return _framed("".join(dots), ("seconds", x_step, right, seconds.max() > right), ("characters", y_step, top))


def _scale(most: float) -> tuple[float, float]:
    """A round step, and the end of an axis that reaches `most`."""
    most = max(float(most), 1e-3)
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= most)
    return step, step * math.ceil(most / step - 1e-9)


def _y(value: float, top: float) -> float:
    return _BOTTOM - value / top * (_BOTTOM - _TOP)


def _short(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{value:g}"


def _framed(marks: str, across: tuple[str, float, float, bool], up: tuple[str, float, float]) -> str:
    (x_label, x_step, right, more), (y_label, y_step, top), parts = across, up, []
    for value in np.arange(0, top * 1.001, y_step):
        y = _y(value, top)
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{_short(value)}</text>')
    for value in np.arange(0, right * 1.001, x_step):
        x, last = _LEFT + value / right * (_RIGHT - _LEFT), more and value > right - x_step / 2
        parts.append(
            f'<text x="{x:.1f}" y="{_BOTTOM + 16}" text-anchor="middle">{_short(value)}{"+" * bool(last)}</text>'
        )
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{x_label}</text>')
    parts.append(
        f'<text transform="translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)" text-anchor="middle">{y_label}</text>'
    )
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y_label} by {x_label}">'
    return f"{opening}{''.join(parts)}{marks}</svg>"
