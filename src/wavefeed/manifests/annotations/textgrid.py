"""Praat's TextGrid. The long and the short form hold the same values, with or without names between them.

The parser is our own, because the usual libraries skip a bad interval or do not say where it is. The tests compare our
parser with those libraries.
"""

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


class _ValueReader:
    """A reader of a TextGrid's values, in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup != "name")
        self._position = 0

    def text(self) -> str:
        return self._next("text", "a text in quotes")[1:-1].replace('""', '"')

    def number(self) -> float:
        number = float(self._next("number", "a number"))
        if number < 0 or not math.isfinite(number):
            raise self.error(f"a time or a count must be 0 or more, not {number:g}. Correct it.")
        return number

    def expect_end(self) -> None:
        token = next(self._tokens, None)
        if token is not None:
            self._position = token.start()
            raise self.error("the file has more tiers or intervals than it declares. Correct the counts.")

    def error(self, cause: str) -> BadLine:
        """Return an error at the line of the value that was read last."""
        return BadLine(self._text.count("\n", 0, self._position) + 1, cause)

    def _next(self, kind: str, wanted: str) -> str:
        token = next(self._tokens, None)
        if token is None:
            raise self.error(f"the file ends where {wanted} should follow. Save it again from Praat, as a text file.")
        self._position = token.start()
        if token.lastgroup != kind:
            raise self.error(f"expected {wanted} here. Fix this value, or the count of the intervals above it.")
        return token[0]


def read_textgrid(text: str, chosen: str | None) -> Timelines:
    """Return a TextGrid's timelines. `chosen` names the tiers of speech. Point tiers become the column `points`."""
    values = _ValueReader(text)
    if not values.text().startswith("ooTextFile") or values.text() != "TextGrid":
        raise values.error("this is not a TextGrid. Save it again from Praat, as a text file.")
    values.number()  # the start and the end of the whole
    values.number()
    tiers = []
    points: list[Segment] = []
    for _ in range(int(values.number())):
        kind = values.text()
        if kind not in ("IntervalTier", "TextTier"):
            raise values.error(
                f"expected IntervalTier or TextTier, not {kind!r}. Fix it, or the count of the intervals above."
            )
        name = values.text()
        values.number()  # the start and the end of the tier
        values.number()
        if kind == "TextTier":
            points += (point | {"tier": name} for point in _marks(values, are_points=True))
        else:
            tiers.append((name, list(_marks(values, are_points=False))))
    values.expect_end()
    return timelines_of(tiers, chosen) | ({_POINTS: in_time_order(points)} if points else {})


def _marks(values: _ValueReader, *, are_points: bool) -> Iterator[Segment]:
    """Yield a tier's intervals or points. Those without text are gaps, and are skipped."""
    for _ in range(int(values.number())):
        start = values.number()
        end = start if are_points else values.number()
        if end < start:
            raise values.error(f"this interval ends at {end:g} s, before it starts at {start:g} s. Correct its times.")
        text = " ".join(values.text().split())
        if text:
            yield segment(start, end, text)
