"""Praat's TextGrid, in its long and its short form. Both are the same values, with or without names between them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from wavefeed.manifests.annotations.segment import SEGMENTS, BadLine, Segment, Timelines, in_time_order, segment

_TOKEN = re.compile(
    r'(?P<text>"(?:[^"]|"")*+"(?=\s|\Z))'
    r"|(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?=\s|\Z))"
    r"|(?P<name>![^\n]*|\[ *\d* *\] *:?|[A-Za-z]+\??:?|<exists>|=)"  # also a comment, and an index
    r"|(?P<other>\S+)"
)
_LEVELS = {  # the tiers that are named after what they hold, from the coarsest on
    "utterances": ("utterance", "sentence", "segment", "phrase", "transcript", "transcription", "text", "ortho"),
    "words": ("word",),
    "syllables": ("syllable",),
    "phones": ("phone", "phoneme"),
}
_LEVEL_OF = {name: level for level, names in _LEVELS.items() for name in names}
_POINTS = "points"


class _Values:
    """The file's values in turn."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup != "name")
        self._position = 0

    def text(self) -> str:
        return self._next("text", "a text in quotes")[1:-1].replace('""', '"')

    def number(self) -> float:
        number = float(self._next("number", "a number"))
        if number < 0 or not math.isfinite(number):
            raise self.fault(f"a time or a count must be 0 or more, not {number:g}. Correct it.")
        return number

    def refuse_more(self) -> None:
        token = next(self._tokens, None)
        if token is not None:
            self._position = token.start()
            raise self.fault("more follows than the counts of tiers and intervals say. Correct those.")

    def fault(self, cause: str) -> BadLine:
        """An error at the value that was read last."""
        return BadLine(self._text.count("\n", 0, self._position) + 1, cause)

    def _next(self, kind: str, wanted: str) -> str:
        token = next(self._tokens, None)
        if token is None:
            raise self.fault(f"the file ends where {wanted} should follow. Save it again from Praat, as a text file.")
        self._position = token.start()
        if token.lastgroup != kind:
            raise self.fault(f"{wanted} should stand here. Mend it, or the count of the intervals above it.")
        return token[0]


def read_textgrid(text: str) -> Timelines:
    """The coarsest tiers give `segments`. Finer ones, and marks at points in time, give columns of their own.

    A tier is named after its speaker, after its level, or after both, as in "anna - words".
    """
    values = _Values(text)
    if not values.text().startswith("ooTextFile") or values.text() != "TextGrid":
        raise values.fault("this is not a TextGrid. Save it again from Praat, as a text file.")
    values.number()  # the start and the end of the whole
    values.number()
    by_column = defaultdict[str, list[Segment]](list)
    for _ in range(int(values.number())):
        kind = values.text()
        if kind not in ("IntervalTier", "TextTier"):
            raise values.fault("a tier is an IntervalTier or a TextTier. Mend it, or the count of the intervals above.")
        name = values.text()
        values.number()  # the start and the end of the tier
        values.number()
        if kind == "TextTier":
            by_column[_POINTS] += (point | {"tier": name} for point in _marks(values, None, are_points=True))
        else:
            level, speaker = _level_and_speaker(name)
            by_column[level] += _marks(values, speaker, are_points=False)
    values.refuse_more()
    coarsest = next((level for level in _LEVELS if by_column.get(level)), None)
    by_column[SEGMENTS] = by_column.pop(coarsest) if coarsest else []
    return {column: in_time_order(own) for column, own in by_column.items() if own or column == SEGMENTS}


def _level_and_speaker(tier: str) -> tuple[str, str | None]:
    speaker, _, last = tier.rpartition(" - ")
    level = _LEVEL_OF.get(last.strip().lower().removesuffix("s"))
    if level is None:
        return "utterances", tier or None
    return level, speaker or None


def _marks(values: _Values, speaker: str | None, *, are_points: bool) -> Iterator[Segment]:
    """A tier's intervals or points. Those without text are its gaps."""
    for _ in range(int(values.number())):
        start = values.number()
        end = start if are_points else values.number()
        if end < start:
            raise values.fault(f"this interval ends at {end:g} s, before it starts at {start:g} s. Correct its times.")
        text = " ".join(values.text().split())
        if text:
            yield segment(start, end, text, speaker)
