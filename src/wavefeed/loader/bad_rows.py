"""Counting the rows that are left out, against a budget."""

import logging
from typing import NamedTuple

from wavefeed.errors import Error, SettingError, one_of, whole_number

_log = logging.getLogger("wavefeed")
_ALWAYS_ALLOWED = 100
_SHARE_ALLOWED = 0.01


class Skipped(NamedTuple):
    """A row that was left out, with the message that says why."""

    id: str
    cause: str


class BadRows:
    """One rank's policy, and its record for the latest loop. A stream's is of all loops, and has each row once."""

    def __init__(self, on_error: str, most: int | None, *, is_stream: bool) -> None:
        one_of("on_error", on_error, ("raise", "skip"))
        self.allowed = on_error == "skip"
        if most is not None and not self.allowed:
            raise SettingError("max_skipped= goes with on_error='skip'.")
        self._most = None if most is None else whole_number("max_skipped", most, least=0)
        self._is_stream = is_stream
        self._known: set[Skipped] = set()
        self.rows: list[Skipped] = []

    def begin_loop(self) -> None:
        if not self._is_stream:
            self.rows = []

    def count(self, skipped: list[Skipped], own_rows: int) -> None:
        """Record one batch's bad rows or, if they pass the budget, raise and record none.

        `own_rows` are those that this rank gets in an epoch or in the stream.
        """
        skipped = [row for row in skipped if row not in self._known]
        most = max(_ALWAYS_ALLOWED, int(_SHARE_ALLOWED * own_rows)) if self._most is None else self._most
        total = len(self.rows) + len(skipped)
        if total > most:
            raise Error(
                f"{skipped[most - len(self.rows)].cause}\nThis rank has met {total:,} bad rows in this "
                f"{'run' if self._is_stream else 'epoch'}, more than max_skipped={most}. Mend them, or raise that."
            )
        if self._is_stream:
            self._known.update(skipped)
        for row in skipped:
            self.rows.append(row)
            _log.warning("Skipped (%d of at most %d): %s", len(self.rows), most, row.cause)
