"""The state of one row while a worker processes it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, TypeVar

from wavefeed.errors import Error, SettingError, is_run_error
from wavefeed.preparation.opened_files import OpenedFiles, Stamps
from wavefeed.problems import Problem, problem_in
from wavefeed.storage.addresses import without_audio_suffix
from wavefeed.tables.detached import Detached
from wavefeed.tables.observed_row import ObservedRow
from wavefeed.tables.row import Row

_Result = TypeVar("_Result")


class Attempt:
    """A row, with a record of what its work has read so far, and its problem if it has failed."""

    def __init__(self, detached: Detached) -> None:
        self.detached = detached
        self.row = ObservedRow(detached.row())
        self.seconds: Any = detached.cells["duration"]
        self.opened: Stamps = {}
        """The files that a function read for this row only."""
        self.output: Any = None
        """The row's output from its batch."""
        self.problem: Problem | None = None

    def step(self, function: Callable[[Row], _Result], files: OpenedFiles) -> _Result | Problem:
        """Call a function with the row. If that raises an error about this row, record and return the problem."""
        try:
            self._probe()
            with files.watching(self.names() if files.is_on else []) as opened:
                result = function(self.row)
        except Exception as error:
            if is_fatal(error):
                raise
            self.problem = self.row.problem(error)
            return self.problem
        self.opened |= opened
        return result

    def names(self) -> list[str]:
        """Return the names, without suffix, that mark a file as belonging to this row only."""
        names = [PurePath(str(self.detached.cells.get(column))).name for column in ("id", "audio")]
        return [*names, *map(without_audio_suffix, names)]

    def _probe(self) -> None:
        if self.seconds is None:
            with suppress(Error):  # work that needs the audio meets the same error
                self.seconds = self.row.probe_duration()
                probed = self.detached._replace(cells=self.detached.cells | {"duration": self.seconds})
                self.row = ObservedRow(probed.row(), self.row)


def is_fatal(error: Exception) -> bool:
    """Return whether an error is about the job or the machine, and not about a row."""
    return (isinstance(error, SettingError) and not problem_in(error)) or is_run_error(error)
