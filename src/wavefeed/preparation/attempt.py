"""One row on its way through a worker."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, TypeVar

from wavefeed.errors import Error, SettingError, is_fault_of_the_run
from wavefeed.faults import Fault, fault_in
from wavefeed.preparation.opened_files import OpenedFiles, Stamps
from wavefeed.storage.addresses import without_audio_suffix
from wavefeed.tables.detached import Detached
from wavefeed.tables.noting import NotingRow
from wavefeed.tables.row import Row

_Result = TypeVar("_Result")


class Attempt:
    """A row, with all that its work has read so far, and its fault if it has failed."""

    def __init__(self, detached: Detached) -> None:
        self.detached = detached
        self.row = NotingRow(detached.row())
        self.seconds: Any = detached.cells["duration"]
        self.opened: Stamps = {}
        """The files that a function read for this row alone."""
        self.output: Any = None
        """What a batch gave for it."""
        self.fault: Fault | None = None

    def step(self, function: Callable[[Row], _Result], files: OpenedFiles) -> _Result | Fault:
        """Call a function of the row. An error that is about this row becomes its fault."""
        try:
            self._probe()
            with files.watching(self.names() if files.is_on else []) as opened:
                result = function(self.row)
        except Exception as error:
            if ends_the_job(error):
                raise
            self.fault = self.row.fault(error)
            return self.fault
        self.opened |= opened
        return result

    def names(self) -> list[str]:
        """Return the names that a file of this row alone may have, without its suffix."""
        names = [PurePath(str(self.detached.cells.get(column))).name for column in ("id", "audio")]
        return [*names, *map(without_audio_suffix, names)]

    def _probe(self) -> None:
        if self.seconds is None:
            with suppress(Error):  # work that needs the audio meets the same fault
                self.seconds = self.row.probe_duration()
                probed = self.detached._replace(cells=self.detached.cells | {"duration": self.seconds})
                self.row = NotingRow(probed.row(), self.row)


def ends_the_job(error: Exception) -> bool:
    """Return whether an error is about the job or the machine, and not about a row."""
    return (isinstance(error, SettingError) and not fault_in(error)) or is_fault_of_the_run(error)
