"""Problems as values: where in a corpus something is wrong, and why. Messages are built from them, and never parsed."""

from dataclasses import dataclass

from wavefeed.errors import Error, copy_of, printable, redacted

_PROBLEM_ATTRIBUTE = "_wavefeed_fault"  # set on errors; the prefix avoids the attributes of any subclass


@dataclass(frozen=True)
class Place:
    """A line of a manifest, and the id of its row if that is known."""

    file: str
    line: int
    id: str | None = None

    def __str__(self) -> str:
        row = "" if self.id is None else f": row {self.id!r}"
        return printable(f"{self.file}:{self.line}{row}")


@dataclass(frozen=True)
class Problem:
    """Something that is wrong at one location in a corpus."""

    place: Place
    cause: str
    """What is wrong, and what to do about it."""
    kind: str | None = None
    """The kind of finding that `wavefeed.check` reports for this problem, if the cause implies one."""

    def __str__(self) -> str:
        return f"{self.place}: {printable(self.cause)}"

    def as_error(self) -> Error:
        """Return an error to raise. `problem_in` recovers this problem from the error."""
        error = Error(str(self), kind=self.kind)
        setattr(error, _PROBLEM_ATTRIBUTE, self)
        return error


class BadRows(Error):
    """An error that holds every bad row found in one pass over a corpus, by row number in the corpus's tables."""

    def __init__(self, by_number: dict[int, Problem]) -> None:
        super().__init__(f"{next(iter(by_number.values()))}\nBad rows: {len(by_number):,}.")
        self.by_number = by_number


class BadLinesWarning(UserWarning):
    """A warning that counts a manifest's skipped lines. `wavefeed.check` lists the lines, and so turns it off."""


class FailedRowsWarning(UserWarning):
    """A warning that counts the rows that `prepare` or `pack` skipped. The commands list the rows, and turn it off."""


def error_at(file: object, line: int, cause: str, *, row_id: str | None = None) -> Error:
    """Return an error about one line of a file."""
    return Problem(Place(redacted(str(file)), line, row_id and redacted(row_id)), redacted(cause)).as_error()


def problem_in(error: BaseException) -> Problem | None:
    """Return the problem that `error` reports, or None if the error has no location."""
    problem: Problem | None = getattr(error, _PROBLEM_ATTRIBUTE, None)
    return problem


def problem_of(error: Exception, location: Place) -> Problem:
    """Convert `error` to a problem at `location`. An error that already has a location keeps it."""
    if problem := problem_in(error):
        return problem
    if isinstance(error, Error):
        return Problem(location, redacted(str(error)), error.kind)
    return Problem(location, redacted(f"{type(error).__name__}: {error}"))


def naming(error: Exception, location: Place) -> Exception:
    """Return `error`, or a copy of the same type, with `location` added.

    The location goes before the message of a wavefeed error, and into a note on any other error.
    """
    if problem_in(error):
        return error
    if isinstance(error, Error):
        problem = problem_of(error, location)
        named = copy_of(error)  # several rows may meet one error, as when they share a remote file
        named.args = (str(problem),)
        if str(named) == str(problem):  # a subclass may build its message in __str__
            setattr(named, _PROBLEM_ATTRIBUTE, problem)
            return named.with_traceback(error.__traceback__)
    note = f"Raised for {location}."
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)
    return error
