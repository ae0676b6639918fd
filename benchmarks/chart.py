"""The chart in docs/benchmarks.md."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.figures import OURS, Results, fastest_peer, ratios

_OUR_COLOUR = "#1b6ca8"
_THEIR_COLOUR = "#a9b1b8"


def draw(speeds: dict[str, Results], path: Path) -> None:
    """Each race's speed beside that of its fastest peer."""
    figure = Figure(figsize=(10, 0.8 + 0.42 * len(speeds)), dpi=120, layout="constrained")
    axes = figure.subplots()
    for place, sides in enumerate(speeds.values()):
        peer = fastest_peer(sides)
        ratio = median(ratios(sides, peer))
        for label, text, shift, colour in (
            (OURS, f"{OURS}, {ratio:.1f}×", -0.2, _OUR_COLOUR),
            (peer, peer, 0.2, _THEIR_COLOUR),
        ):
            runs = sides[label]
            axes.barh(place + shift, median(runs), 0.38, color=colour)
            axes.plot([min(runs), max(runs)], [place + shift] * 2, color="black", linewidth=0.8)
            axes.annotate(text, (max(runs), place + shift), (5, 0), textcoords="offset points", va="center", size=9)
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.set_xlabel("Seconds of audio per second (median and range)")
    axes.set_xlim(0, 1.22 * axes.get_xlim()[1])
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
