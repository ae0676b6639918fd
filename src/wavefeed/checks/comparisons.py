"""The problems that show only between rows: duplicates, outliers, and data that is shared with a test set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.checks.findings import Finding, found_in, mention
from wavefeed.checks.inspection import Facts, Inspected, inspect, speaker_of
from wavefeed.leaks.leak import COPY, OVERLAP, RUN, SENTENCE
from wavefeed.leaks.without import leaks_of
from wavefeed.tables.view import View

# A speaking rate is in characters per second.
_FASTEST = 45.0  # in any language
_SLOWEST = 0.5
_NEVER_TOO_FAST = 25  # however low the median is
_ENOUGH_ROWS = 20  # for their median to count
_FACTOR = 4  # by which a row may differ from that median
_SLOW_LEEWAY = 1.5  # a further factor, for rows that are slower
# Below these, the speaking rate says little.
_MIN_CHARACTERS = 12
_MIN_SECONDS = 3

_LEAKS = {
    COPY: ("shared_audio", "has the same audio"),
    OVERLAP: ("shared_audio", "overlaps it in the same file"),
    SENTENCE: ("shared_text", "has the same text"),
    RUN: ("shared_text", "shares a run of ten words with it"),
}
_FIXED_WIDTH_COLUMNS = ("audio", "codes", "speaker_embedding")

Hashes = NDArray[np.uint64]


def within(view: View, found: Inspected, *, deep: bool) -> Iterator[Finding]:
    """Yield the findings from comparing a corpus's rows with each other."""
    facts = found.facts
    yield from _duplicate_ids(view, facts)
    yield from _duplicate_audio(view, facts, deep)
    yield from _mixed(view, "mixed_rates", facts["rate"], "Hz")
    yield from _mixed(view, "mixed_channels", facts["channels"], "channels")
    for column, widths in found.widths.items():
        yield from _misshapen(view, column, widths)
    yield from _speaking_rates(view, facts)


def against(view: View, facts: Facts, test: View, *, deep: bool) -> Iterator[Finding]:
    """Yield a finding for the audio, texts and speakers that a corpus shares with a test set."""
    theirs = inspect(test, deep=deep, label="Reading the test set").facts
    same_samples = _matches(facts["audio"], theirs["audio"]) if deep else ()
    found = {("shared_audio", row): (other, _LEAKS[COPY][1]) for row, other in same_samples}
    for cause, rows, others in leaks_of(view, test):
        kind, how = _LEAKS[cause]
        for row, other in zip(rows.tolist(), others.tolist(), strict=True):
            found.setdefault((kind, row), (other, how))
    for (kind, row), (other, how) in found.items():
        yield found_in(view.row(row), kind, f"{mention(test.row(other))} {how}.")
    yield from _shared_speakers(view, facts, test, theirs)


def _duplicate_ids(view: View, facts: Facts) -> Iterator[Finding]:
    for index, first in _repeats(facts["id"]):
        yield found_in(view.row(index), "duplicate_id", f"{mention(view.row(first))} has the same id.")


def _duplicate_audio(view: View, facts: Facts, deep: bool) -> Iterator[Finding]:
    hashes = facts["audio"]
    repeated = hashes[[first for _, first in _repeats(hashes)]]
    suspects = np.isin(hashes, repeated)
    for index, first in _repeats(_confirmed(view, facts, suspects, deep)):
        yield found_in(view.row(index), "duplicate_audio", f"{mention(view.row(first))} has the same audio.")


def _mixed(view: View, kind: str, values: NDArray[Any], unit: str) -> Iterator[Finding]:
    """Yield one finding for each unusual value, at the first row that has it."""
    usual, odd = _outliers(values)
    distinct, firsts, counts = np.unique(values[odd], return_index=True, return_counts=True)
    for value, first, count in zip(distinct, firsts, counts, strict=True):
        others = f", and so do {count - 1:,} more rows" if count > 1 else ""
        yield found_in(
            view.row(odd[first]), kind, f"the audio has {value:,} {unit}{others}, but most rows have {usual:,}."
        )


def _misshapen(view: View, column: str, widths: NDArray[Any]) -> Iterator[Finding]:
    """Yield a finding for each row whose array in `column` has an unusual width."""
    usual, odd = _outliers(widths)
    most_agree = len(odd) < (widths > 0).sum() / 2
    if not most_agree and column not in _FIXED_WIDTH_COLUMNS:
        return  # it is a length, not a width
    what = "codebooks" if column == "codes" else "values in a frame or vector"
    for index in odd:
        cause = f"{column}: the array has {widths[index]} {what}, but most have {usual}."
        yield found_in(view.row(index), "misshapen_side_file", cause)


def _shared_speakers(view: View, facts: Facts, test: View, theirs: Facts) -> Iterator[Finding]:
    """Yield one finding for each speaker who is also in the test set, at that speaker's first row."""
    speakers, firsts, counts = np.unique(facts["speaker"], return_index=True, return_counts=True)
    for which, other in _matches(speakers, theirs["speaker"]):
        row = view.row(firsts[which])
        cause = f"{speaker_of(row)!r}, who has {counts[which]:,} rows here, also speaks in {mention(test.row(other))}."
        yield found_in(row, "shared_speaker", cause)


def _confirmed(view: View, facts: Facts, suspects: NDArray[np.bool_], deep: bool) -> Hashes:
    """Return hashes of the samples. After a pass over headers, only the suspected duplicates are decoded."""
    if deep:
        return np.asarray(facts["audio"])
    to_decode = suspects & (facts["audio"] > 0)
    hashes = np.zeros(len(facts), np.uint64)
    hashes[to_decode] = inspect(view.where(to_decode), deep=True, label="Comparing").facts["audio"]
    return hashes


def _repeats(hashes: Hashes) -> Iterator[tuple[int, int]]:
    """Yield each index whose hash came before, with the first index of that hash."""
    return _matches(hashes, hashes, apart=True)


def _matches(ours: Hashes, theirs: Hashes, *, apart: bool = False) -> Iterator[tuple[int, int]]:
    """Yield each index of `ours` whose hash is in `theirs`, with its first index there.

    A hash of 0 matches nothing. With `apart`, an index does not match itself.
    """
    distinct, firsts = np.unique(theirs, return_index=True)
    if not len(distinct):
        return iter(())
    nearest = np.searchsorted(distinct, ours).clip(max=len(distinct) - 1)
    their_indices = firsts[nearest]
    matching = (distinct[nearest] == ours) & (ours > 0)
    if apart:
        matching &= their_indices != np.arange(len(ours))
    indices = np.flatnonzero(matching)
    return zip(indices.tolist(), their_indices[indices].tolist(), strict=True)


def _outliers(values: NDArray[Any]) -> tuple[int, NDArray[np.intp]]:
    """Return the most common value above 0, and the indices of the other values."""
    distinct, counts = np.unique(values[values > 0], return_counts=True)
    usual = int(distinct[counts.argmax()]) if len(distinct) else 0
    return usual, np.flatnonzero((values > 0) & (values != usual))


def _speaking_rates(view: View, facts: Facts) -> Iterator[Finding]:
    """Yield a finding for each row whose text is too long or too short for its audio."""
    known = np.flatnonzero((facts["characters"] > 0) & (facts["seconds"] > 0))
    characters = facts["characters"][known]
    seconds = facts["seconds"][known]
    speaking_rates = characters / seconds

    fastest = _FASTEST
    slowest = _SLOWEST
    comparison = ""
    if len(known) >= _ENOUGH_ROWS:
        median = float(np.median(speaking_rates))
        fastest = min(_FASTEST, max(median * _FACTOR, _NEVER_TOO_FAST))
        slowest = max(_SLOWEST, median / _FACTOR / _SLOW_LEEWAY)
        comparison = f", against a median of {median:.1f}"

    too_fast = (speaking_rates > fastest) & (characters >= _MIN_CHARACTERS)
    too_slow = (speaking_rates < slowest) & (seconds >= _MIN_SECONDS)
    for kind, odd in (("text_too_long", too_fast), ("text_too_short", too_slow)):
        for which in np.flatnonzero(odd):
            cause = (
                f"the text has {characters[which]:,} characters in {seconds[which]:.2f} s: "
                f"{speaking_rates[which]:.1f} per second{comparison}."
            )
            yield found_in(view.row(known[which]), kind, cause)
