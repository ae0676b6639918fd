"""The ratios of the shapes' races, in one table."""

from statistics import geometric_mean, median

from benchmarks.figures import OURS, Results, fastest_peer, ratios
from benchmarks.shapes import COMMON_SHAPES, DALI, LHOTSE, LHOTSE_2, SHAPES, SPDL

_LINE = "  {:<33}{:>9}{:>9}{:>9}{:>9}   {}"


def report(races: dict[str, Results]) -> None:
    """`races` has the results of the shapes that were run, by their names."""
    print("\nThe shapes: wavefeed's seconds of audio a second, and its median ratio to each peer")
    print(_LINE.format("", OURS, "Lhotse", DALI, SPDL, "The fastest peer"))
    for name, results in races.items():
        columns = [_ratio_to_faster(results, *peers) for peers in ((LHOTSE, LHOTSE_2), (DALI,), (SPDL,))]
        cells = ["" if ratio is None else f"{ratio:.2f}×" for ratio in columns]
        fastest = fastest_peer(results)
        lead = f"{median(ratios(results, fastest)):.2f}× {fastest}"
        print(_LINE.format(SHAPES[name].title, f"{median(results[OURS]):,.0f}", *cells, lead))

    to_lhotse = {name: _ratio_to_faster(races[name], LHOTSE, LHOTSE_2) for name in COMMON_SHAPES if name in races}
    if to_lhotse:
        least = min(to_lhotse, key=to_lhotse.__getitem__)
        print(
            f"  Against Lhotse, over {len(to_lhotse)} of the {len(COMMON_SHAPES)} common shapes: a geometric mean of "
            f"{geometric_mean(to_lhotse.values()):.2f}×, and at least {to_lhotse[least]:.2f}× ({SHAPES[least].title})",
            flush=True,
        )


def _ratio_to_faster(results: Results, *peers: str) -> float | None:
    """The least of our median ratios to `peers`, or None if none of them ran."""
    return min((median(ratios(results, peer)) for peer in peers if peer in results), default=None)
