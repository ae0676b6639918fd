"""Praat's TextGrid, in its long and its short form. Both are the same values, with or without names between them."""

import math
import re
from collections.abc import Iterator

from wavefeed.manifests.annotations.segment import BadLine, Segment, Timelines, in_time_order, segment
from wavefeed.manifests.annotations.tiers import timelines_of

_TOKEN = re.compile(
    r'(?P<text>"(?:[^"]|"")*+"(?=\s|\Z))'
    r"|(?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?=\s|\Z))"
    r"|(?P<name>![^\n]*|\[ *+\d*+ *+\] *:?|[A-Za-z]+\??:?|<exists>|=)"  # also a comment, and an index
    r"|(?P<other>\S+)"
)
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


def read_textgrid(text: str, chosen: str | None) -> Timelines:
    """Return what its tiers say. `chosen` names those of speech. Marks at points in time give the column `points`."""
    values = _Values(text)
    if not values.text().startswith("ooTextFile") or values.text() != "TextGrid":
        raise values.fault("this is not a TextGrid. Save it again from Praat, as a text file.")
    values.number()  # the start and the end of the whole
    values.number()
    tiers = []
    points: list[Segment] = []
    for _ in range(int(values.number())):
        kind = values.text()
        if kind not in ("IntervalTier", "TextTier"):
            raise values.fault("a tier is an IntervalTier or a TextTier. Mend it, or the count of the intervals above.")
        name = values.text()
        values.number()  # the start and the end of the tier
        values.number()
        if kind == "TextTier":
            points += (point | {"tier": name} for point in _marks(values, are_points=True))
        else:
            tiers.append((name, list(_marks(values, are_points=False))))
    values.refuse_more()
    return timelines_of(tiers, chosen) | ({_POINTS: in_time_order(points)} if points else {})


def _marks(values: _Values, *, are_points: bool) -> Iterator[Segment]:
    """A tier's intervals or points. Those without text are its gaps."""
    for _ in range(int(values.number())):
        start = values.number()
        end = start if are_points else values.number()
        if end < start:
            raise values.fault(f"this interval ends at {end:g} s, before it starts at {start:g} s. Correct its times.")
        text = " ".join(values.text().split())
        if text:
            yield segment(start, end, text)
