"""Counting skipped rows against `max_skipped`."""

import logging
from typing import NamedTuple

from wavefeed.errors import Error, SettingError, one_of, whole_number

_log = logging.getLogger("wavefeed")
_ALWAYS_ALLOWED = 100
_FRACTION_ALLOWED = 0.01


class Skipped(NamedTuple):
    """A row that was skipped, with the message that says why."""

    id: str
    cause: str


class SkipPolicy:
    """One rank's `on_error` policy, and its skipped rows: of the latest loop, or of a whole stream, each row once."""

    def __init__(self, on_error: str, max_skipped: int | None, *, is_stream: bool) -> None:
        one_of("on_error", on_error, ("raise", "skip"))
        self.allowed = on_error == "skip"
        if max_skipped is not None and not self.allowed:
            raise SettingError('max_skipped= has no effect without on_error="skip". Add that, or remove max_skipped=.')
        self._max_skipped = None if max_skipped is None else whole_number("max_skipped", max_skipped, minimum=0)
        self._is_stream = is_stream
        self._known: set[Skipped] = set()
        self.rows: list[Skipped] = []

    def begin_loop(self) -> None:
        if not self._is_stream:
            self.rows = []

    def count(self, skipped: list[Skipped], rank_rows: int) -> None:
        """Record one batch's bad rows. If they would exceed the limit, raise an error and record none.

        `rank_rows` is the number of rows that this rank gets in an epoch or in the stream.
        """
        skipped = [row for row in skipped if row not in self._known]
        limit = (
            max(_ALWAYS_ALLOWED, int(_FRACTION_ALLOWED * rank_rows)) if self._max_skipped is None else self._max_skipped
        )
        total = len(self.rows) + len(skipped)
        if total > limit:
            raise Error(
                f"{skipped[limit - len(self.rows)].cause}\nThis rank has found {total:,} bad rows in this "
                f"{'run' if self._is_stream else 'epoch'}, more than max_skipped={limit}. "
                "Fix these rows, or raise max_skipped=."
            )
        if self._is_stream:
            self._known.update(skipped)
        for row in skipped:
            self.rows.append(row)
            _log.warning("Skipped (%d of at most %d): %s", len(self.rows), limit, row.cause)
