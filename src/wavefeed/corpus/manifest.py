"""What a format is given, and what it gives back."""

import codecs
import gzip
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, islice
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import pyarrow as pa

from wavefeed.errors import Error, SettingError

CHUNK_ROWS = 16_384
_PASSAGE_CHARACTERS = 1 << 21
_KEPT_FAULTS = 10_000
_Row = TypeVar("_Row")

Column: TypeAlias = list[Any] | pa.Array
"""Python values, or where that is faster, an Arrow array of text, int64, float64, booleans or nulls."""


def listed(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, by column, under the manifest's own names. A missing value is None."""

    lines: Sequence[int]
    columns: dict[str, Column]
    as_typed: Callable[[int, str], str] | None = None
    """For formats that parse numbers: the characters of the number in a given row and column."""

    def only(self, rows: list[int]) -> "Chunk":
        as_typed, columns = self.as_typed, {name: listed(column) for name, column in self.columns.items()}
        return Chunk(
            [self.lines[row] for row in rows],
            {name: [values[row] for row in rows] for name, values in columns.items()},
            as_typed and (lambda row, name: as_typed(rows[row], name)),
        )


@dataclass
class Manifest:
    """A manifest that is being read. A format adds to `notes` whatever it leaves out, and sets a `root` it names."""

    path: Path
    encoding: str
    skip: bool = False
    notes: list[str] = field(default_factory=list)
    root: str = ""
    skipped: int = 0
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The line and the message for the first of the rows that were skipped."""
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def fault(self, line: int, cause: str, path: Path | None = None) -> None:
        """Report a bad row. If this returns, the caller leaves the row out."""
        message = f"{path or self.path}:{line}: {cause}"
        if not self.skip:
            raise Error(message) from None
        with self._counting:
            self.skipped += 1
            if len(self.faults) < _KEPT_FAULTS:
                self.faults.append((line, message))

    def lines(self, path: Path | None = None) -> Iterator[tuple[int, str]]:
        """The number and text of each line that is not blank, from the manifest or a file that goes with it."""
        for numbers, lines in self.blocks(path):
            yield from zip(numbers, lines, strict=True)

    def blocks(self, path: Path | None = None) -> Iterator[tuple[Sequence[int], list[str]]]:
        """The same as `lines`, a chunk at a time."""
        return (block for first, text in self.passages(path) for block in blocks_of(first, text))

    def passages(self, path: Path | None = None) -> Iterator[tuple[int, str]]:
        """The text, some whole lines at a time, with the number of the first."""
        path, done = path or self.path, 0
        try:
            with self._open(path) as file:
                while text := file.read(_PASSAGE_CHARACTERS):
                    text += file.readline()
                    yield done + 1, text
                    done += text.count("\n")
        except UnicodeError:
            raise Error(
                f"{path}:{self._undecodable_line(path)}: this is not {self.encoding} text. Save it as UTF-8, or name "
                "its encoding with encoding= (--encoding on the command line), such as 'gb18030', 'cp1252' or 'utf-16'."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Error(f"{path}: the gzip data is damaged after line {done}: {error}. Copy it again.") from None
        except OSError as error:
            raise Error(f"{path}: cannot be read: {error.strerror}.") from None

    def _open(self, path: Path) -> IO[str]:
        try:
            encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        except LookupError:
            raise SettingError(f"encoding={self.encoding!r} is not an encoding that Python knows.") from None
        return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding)

    def _undecodable_line(self, path: Path) -> int:
        number = 1
        try:
            with self._open(path) as file:
                for _ in file:
                    number += 1
        except UnicodeError as error:
            number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        return number


def blocks_of(first: int, passage: str) -> Iterator[tuple[Sequence[int], list[str]]]:
    """The numbers and texts of a passage's lines that are not blank, a chunk at a time."""
    lines = list(map(str.strip, passage.split("\n")))
    numbers, lines = list(compress(count(first), lines)), list(filter(None, lines))
    for start in range(0, len(lines), CHUNK_ROWS):
        yield numbers[start : start + CHUNK_ROWS], lines[start : start + CHUNK_ROWS]


@dataclass(frozen=True)
class Format:
    """One kind of manifest."""

    recognises: Callable[[Path, str], bool]
    """Given the path and the first line that is not blank."""
    read: Callable[[Manifest], Iterator[Chunk]]
    companions: Callable[[Path], list[Path]] = lambda path: []
    """The other files that shape the rows, so that the index follows changes to them too."""
    name_in_folder: str | None = None
    """The manifest's name, where people give the folder that holds it."""


def in_chunks(rows: Iterator[tuple[int, _Row]]) -> Iterator[tuple[list[int], list[_Row]]]:
    """Rows with their lines' numbers, as lists of numbers and of rows, a chunk at a time."""
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield [number for number, _ in chunk], [row for _, row in chunk]
