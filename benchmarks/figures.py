"""The arithmetic on the results of races, and how they are printed."""

from statistics import median

OURS = "wavefeed"
Results = dict[str, list[float]]
"""One race's figures: those of each side, run by run."""


def ratios(results: Results, peer: str) -> list[float]:
    """Ours over the peer's, for each pair of neighbouring runs."""
    return [ours / theirs for ours, theirs in zip(results[OURS], results[peer], strict=True)]


def fastest_peer(results: Results) -> str:
    return max((label for label in results if label != OURS), key=lambda label: median(results[label]))


def spread(values: list[float]) -> str:
    """The median, and in brackets the least and the most."""
    digits = 0 if min(values) >= 100 else 2
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(median(values), min(values), max(values), d=digits)
