"""What a check can find, and what to do about each kind."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from wavefeed.errors import redacted
from wavefeed.problems import Place, Problem
from wavefeed.tables.row import Row


class Kind(NamedTuple):
    severity: str
    title: str
    remedy: str


KINDS = {  # in the order in which they are shown
    "unreadable_line": Kind("error", "Unreadable lines", "Fix or remove each line."),
    "missing_audio": Kind("error", "Missing audio", "Correct the paths, or give their folder with root=."),
    "broken_audio": Kind("error", "Broken audio", "Replace the files, or remove the rows."),
    "cut_audio": Kind("error", "Truncated audio", "Copy the files again."),
    "too_short": Kind("error", "Too short for one frame", "Remove the rows."),
    "nan_samples": Kind("error", "NaN or huge samples", "Export the audio again, or remove the rows."),
    "wrong_duration": Kind("error", "Wrong durations", 'Correct them, or ignore them with columns={"duration": None}.'),
    "segment_out_of_range": Kind("error", "Segments out of range", "Correct their times or channels."),
    "duplicate_id": Kind("error", "Duplicate ids", "Give each row a unique id."),
    "missing_text": Kind("error", "Missing text", "Transcribe the rows, or remove them."),
    "missing_side_file": Kind("error", "Missing side files", "Make the files, or correct their paths."),
    "misshapen_side_file": Kind(
        "error", "Invalid side files", "Make them again, with the same settings as the others."
    ),
    "doubtful_text": Kind("error", "Text that is not a transcript", 'Name the text with columns={"text": NAME}.'),
    "unused_times": Kind("error", "Unused time columns", "Name the start and the end with columns=."),
    "times_not_in_seconds": Kind("error", "Times that are not seconds", "Give their unit with time_rate=."),
    "file_in_several_rows": Kind("error", "One whole file in several rows", "Name the rows' times with columns=."),
    "unread_transcripts": Kind("warning", "Unread transcripts", "Pass the option that the message names."),
    "column_without_files": Kind(
        "warning", "Columns that look like audio", "Correct the paths, unless the values are only labels."
    ),
    "segments_past_the_end": Kind(
        "warning", "Segments past the end of their audio", "Check that the annotations belong to this recording."
    ),
    "silence": Kind("warning", "Silence", "Listen to them. A model learns to invent words for silence."),
    "clipping": Kind("warning", "Clipping", "Listen to them, and lower the gain where they were made."),
    "duplicate_audio": Kind("warning", "Duplicate audio", "Keep one of each, unless the repeats are intended."),
    "mixed_rates": Kind("warning", "Mixed sample rates", "They are resampled, but check that they belong here."),
    "mixed_channels": Kind("warning", "Mixed channel counts", "Channels are averaged, unless a row picks one."),
    "upsampled": Kind("warning", "Upsampled audio", "Find the originals, if the model needs the high frequencies."),
    "text_too_long": Kind("warning", "Text too long for its audio", "Check that the text and the audio go together."),
    "text_too_short": Kind("warning", "Text too short for its audio", "Check that all the speech is transcribed."),
    "unknown_tokens": Kind("warning", "Unknown tokens", "Normalise the text, or extend the vocabulary."),
    "shared_audio": Kind("warning", "Audio shared with the test set", "Remove it, as with corpus.without(test)."),
    "shared_text": Kind(
        "warning", "Text shared with the test set", "Remove it, as with corpus.without(test), unless it is common."
    ),
    "shared_speaker": Kind(
        "warning", "Speakers shared with the test set", "Separate them with corpus.split(apart='speaker')."
    ),
}


@dataclass(frozen=True)
class Finding:
    """One error or warning. `message` gives the cause, and `remedy` the fix."""

    id: str | None
    file: str
    line: int
    kind: str
    severity: str
    message: str
    remedy: str
    _index: int = field(default=-1, repr=False, compare=False)
    """The row's index in the corpus, or -1 for a line that gave no row."""
    _count: int = field(default=1, repr=False, compare=False)
    """How many problems it stands for. Past a limit, one finding stands for all further unreadable lines."""

    def __str__(self) -> str:
        return f"{Place(self.file, self.line, self.id)}: {self.message}"


def count_of(findings: Iterable[Finding]) -> int:
    """Return the number of problems that the findings stand for."""
    return sum(finding._count for finding in findings)


def found_at(problem: Problem, kind: str, index: int = -1) -> Finding:
    """Return a problem as a finding of this kind. `index` is the row's index in the corpus."""
    location = problem.place
    severity, _, remedy = KINDS[kind]
    return Finding(location.id, location.file, location.line, kind, severity, redacted(problem.cause), remedy, index)


def found_in(row: Row, kind: str, cause: str) -> Finding:
    return found_at(Problem(row.place, cause), kind, row.index)


def mention(row: Row) -> str:
    """Return the words by which a finding names another row."""
    location = row.place
    return f"row {location.id!r} ({location.file}:{location.line})"


def as_json(finding: Finding) -> dict[str, object]:
    """Return the finding's public fields."""
    return {member.name: getattr(finding, member.name) for member in fields(finding) if member.repr}
