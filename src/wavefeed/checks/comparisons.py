"""What shows only between rows: duplicates, odd ones out, and whatever is shared with a test set."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.checks.findings import Finding, found_in, mention
from wavefeed.checks.inspection import Facts, Inspected, inspect, speaker_of
from wavefeed.corpus.view import View

_FASTEST, _SLOWEST = 45.0, 0.5  # characters a second, in any language
_FACTOR, _ENOUGH_ROWS = 4, 20  # by which a row may differ from the median of at least so many
_LEAST_CHARACTERS, _LEAST_SECONDS = 12, 3  # below which a pace says little
_OVERLAP_SECONDS = 0.1

Hashes = NDArray[np.uint64]


def within(view: View, found: Inspected, *, deep: bool) -> Iterator[Finding]:
    facts = found.facts
    for place, first in _repeats(facts["id"]):
        yield found_in(view.row(place), "duplicate_id", f"{mention(view.row(first))} has the same id.")
    suspects = np.isin(facts["audio"], facts["audio"][[first for _, first in _repeats(facts["audio"])]])
    for place, first in _repeats(_confirmed(view, facts, suspects, deep)):
        yield found_in(view.row(place), "duplicate_audio", f"{mention(view.row(first))} has the same audio.")
    for kind, values, unit in (("mixed_rates", facts["rate"], "Hz"), ("mixed_channels", facts["channels"], "channels")):
        usual, odd = _odd_ones(values)
        for value, first, count in zip(*np.unique(values[odd], return_index=True, return_counts=True), strict=True):
            others = f", and so do {count - 1:,} more rows" if count > 1 else ""
            yield found_in(view.row(odd[first]), kind, f"it has {value:,} {unit}{others}, but most have {usual:,}.")
    for column, widths in found.widths.items():
        usual, odd = _odd_ones(widths)
        if len(odd) < (widths > 0).sum() / 2 or column in (
            "audio",
            "codes",
            "speaker_embedding",
        ):  # else it is a length
            for place in odd:
                what = "codebooks" if column == "codes" else "values in a frame or vector"
                yield found_in(
                    view.row(place),
                    "misshapen_side_file",
                    f"{column}: it has {widths[place]} {what}, but most have {usual}.",
                )
    yield from _paces(view, facts)


def against(view: View, facts: Facts, test: View, *, deep: bool) -> Iterator[Finding]:
    theirs = inspect(test, deep=deep, label="Reading the test set").facts
    ours_audio = _confirmed(view, facts, np.isin(facts["audio"], theirs["audio"]), deep)
    same = dict(_matches(ours_audio, _confirmed(test, theirs, np.isin(theirs["audio"], facts["audio"]), deep)))
    for place, other in (dict(_overlaps(view, facts, test, theirs)) | same).items():
        how = "has the same audio" if place in same else "overlaps it in the same file"
        yield found_in(view.row(place), "shared_audio", f"{mention(test.row(other))} {how}.")
    for place, other in _matches(facts["text"], theirs["text"]):
        yield found_in(view.row(place), "shared_text", f"{mention(test.row(other))} has the same text.")
    speakers, firsts, counts = np.unique(facts["speaker"], return_index=True, return_counts=True)
    for which, other in _matches(speakers, theirs["speaker"]):
        row = view.row(firsts[which])
        yield found_in(
            row,
            "shared_speaker",
            f"{speaker_of(row)!r}, who has {counts[which]:,} rows here, also speaks in {mention(test.row(other))}.",
        )


def _confirmed(view: View, facts: Facts, suspects: NDArray[np.bool_], deep: bool) -> Hashes:
    """Hashes of the samples. After a pass over headers, only the rows that may be the same as another are decoded."""
    if deep:
        return np.asarray(facts["audio"])
    hashes, suspects = np.zeros(len(facts), np.uint64), suspects & (facts["audio"] > 0)
    hashes[suspects] = inspect(view.where(suspects), deep=True, label="Comparing").facts["audio"]
    return hashes


def _repeats(hashes: Hashes) -> Iterator[tuple[int, int]]:
    """Each place whose hash came before, with the first place of that hash."""
    return _matches(hashes, hashes, apart=True)


def _matches(ours: Hashes, theirs: Hashes, *, apart: bool = False) -> Iterator[tuple[int, int]]:
    """Each of our places whose hash they have, with their first place of it."""
    values, firsts = np.unique(theirs, return_index=True)
    if not len(values):
        return iter(())
    at = np.searchsorted(values, ours).clip(max=len(values) - 1)
    places = np.flatnonzero((values[at] == ours) & (ours > 0) & ((firsts[at] != np.arange(len(ours))) | (not apart)))
    return zip(places.tolist(), firsts[at[places]].tolist(), strict=True)


def _overlaps(view: View, facts: Facts, test: View, theirs: Facts) -> Iterator[tuple[int, int]]:
    spans = defaultdict[int, list[tuple[float, float, int]]](list)
    for other, _ in _matches(theirs["file"], facts["file"]):
        start = test.row(other).get("start", 0)
        spans[theirs["file"][other]].append((start, start + theirs["seconds"][other], other))
    for place, _ in _matches(facts["file"], theirs["file"]):
        start = view.row(place).get("start", 0)
        end = start + facts["seconds"][place]
        for first, last, other in spans[facts["file"][place]]:
            if np.minimum(end, last) - max(start, first) > _OVERLAP_SECONDS:
                yield place, other
                break


def _odd_ones(values: NDArray[Any]) -> tuple[int, NDArray[np.intp]]:
    """The commonest value above 0, and the places of the others."""
    distinct, counts = np.unique(values[values > 0], return_counts=True)
    usual = int(distinct[counts.argmax()]) if len(distinct) else 0
    return usual, np.flatnonzero((values > 0) & (values != usual))


def _paces(view: View, facts: Facts) -> Iterator[Finding]:
    known = np.flatnonzero((facts["characters"] > 0) & (facts["seconds"] > 0))
    characters, seconds = facts["characters"][known], facts["seconds"][known]
    pace, fastest, slowest, usual = characters / seconds, _FASTEST, _SLOWEST, ""
    if len(known) >= _ENOUGH_ROWS:
        median = float(np.median(pace))
        fastest, slowest, usual = (
            min(fastest, max(median * _FACTOR, 25)),
            max(slowest, median / _FACTOR / 1.5),
            f", against a median of {median:.1f}",
        )
    for kind, odd in (
        ("text_too_long", (pace > fastest) & (characters >= _LEAST_CHARACTERS)),
        ("text_too_short", (pace < slowest) & (seconds >= _LEAST_SECONDS)),
    ):
        for which in np.flatnonzero(odd):
            cause = (
                f"it has {characters[which]:,} characters in {seconds[which]:.2f} s: {pace[which]:.1f} a second{usual}."
            )
            yield found_in(view.row(known[which]), kind, cause)
