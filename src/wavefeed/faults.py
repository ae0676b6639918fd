"""Faults as values: where in a corpus something is wrong, and why. A message is made from one, and never parsed."""

from dataclasses import dataclass

from wavefeed.errors import Error, copy_of, fit_to_show, redacted

_FAULT = "_wavefeed_fault"  # an attribute of an error, named so that no subclass has it


@dataclass(frozen=True)
class Place:
    """A line of a manifest, and the id of its row if that is known."""

    file: str
    line: int
    id: str | None = None

    def __str__(self) -> str:
        row = "" if self.id is None else f": row {self.id!r}"
        return fit_to_show(f"{self.file}:{self.line}{row}")


@dataclass(frozen=True)
class Fault:
    """Something that is wrong at one place."""

    place: Place
    cause: str
    """What is wrong, and what to do about it."""
    kind: str | None = None
    """The kind of finding that `wavefeed.check` makes of it, where the cause tells."""

    def __str__(self) -> str:
        return f"{self.place}: {fit_to_show(self.cause)}"

    def as_error(self) -> Error:
        """An error to raise, from which `fault_in` gives this fault back."""
        error = Error(str(self), kind=self.kind)
        setattr(error, _FAULT, self)
        return error


class Faults(Error):
    """Every bad row that one pass over a corpus found, by its number in the corpus's tables."""

    def __init__(self, by_number: dict[int, Fault]) -> None:
        super().__init__(f"{next(iter(by_number.values()))}\nBad rows: {len(by_number):,}.")
        self.by_number = by_number


class BadLinesWarning(UserWarning):
    """Counts the lines that a manifest was opened without. `wavefeed.check` lists them, and so turns it off."""


class FailedRowsWarning(UserWarning):
    """Counts the rows that `prepare` or `pack` left out. Their commands list them, and so turn it off."""


def error_at(file: object, line: int, cause: str, *, row_id: str | None = None) -> Error:
    """An error about a line of a file."""
    return Fault(Place(redacted(str(file)), line, row_id and redacted(row_id)), redacted(cause)).as_error()


def fault_in(error: BaseException) -> Fault | None:
    """The fault that `error` reports, or None if it names no place."""
    fault: Fault | None = getattr(error, _FAULT, None)
    return fault


def fault_of(error: Exception, place: Place) -> Fault:
    """`error` as a fault. It is one at `place`, unless it names a place of its own."""
    if fault := fault_in(error):
        return fault
    if isinstance(error, Error):
        return Fault(place, redacted(str(error)), error.kind)
    return Fault(place, redacted(f"{type(error).__name__}: {error}"))


def naming(error: Exception, place: Place) -> Exception:
    """`error`, or a copy of the same type, that names `place`: before our messages, and in a note under any other."""
    if fault_in(error):
        return error
    if isinstance(error, Error):
        fault = fault_of(error, place)
        named = copy_of(error)  # several rows may meet one error, as when they share a remote file
        named.args = (str(fault),)
        if str(named) == str(fault):  # a subclass may word its message by itself
            setattr(named, _FAULT, fault)
            return named.with_traceback(error.__traceback__)
    note = f"Raised for {place}."
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)
    return error
