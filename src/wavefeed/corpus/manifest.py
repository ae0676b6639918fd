"""What a format is given, and what it gives back."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from wavefeed.errors import Error, SettingError

CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, by column, under the manifest's own names. A missing value is None."""

    lines: list[int]
    columns: dict[str, list[Any]]
    as_typed: Callable[[int, str], str] | None = None
    """For formats that parse numbers: the characters of the number in a given row and column."""


@dataclass
class Manifest:
    """A manifest that is being read. A format adds to `notes` whatever it leaves out, and sets a `root` it names."""

    path: Path
    encoding: str
    notes: list[str] = field(default_factory=list)
    root: str = ""

    def lines(self, path: Path | None = None) -> Iterator[tuple[int, str]]:
        """The number and text of each line that is not blank, from the manifest or a file that goes with it."""
        path, number = path or self.path, 0
        try:
            encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        except LookupError:
            raise SettingError(f"encoding={self.encoding!r} is not an encoding that Python knows.") from None
        try:
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
                for number, line in enumerate(file, 1):
                    if line := line.strip():
                        yield number, line
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object.count(b"\n", 0, error.start)
            raise Error(
                f"{path}:{number + 1}: this is not {self.encoding} text. Save it as UTF-8, or name its encoding "
                "with encoding= (--encoding on the command line), such as 'gb18030', 'cp1252' or 'utf-16'."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Error(f"{path}: the gzip data is damaged after line {number}: {error}. Copy it again.") from None
        except OSError as error:
            raise Error(f"{path}: cannot be read: {error.strerror}.") from None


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


def in_chunks(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[list[int], list[str]]]:
    """Numbered lines as lists of numbers and of texts, a chunk at a time."""
    while chunk := list(islice(lines, CHUNK_ROWS)):
        yield [number for number, _ in chunk], [text for _, text in chunk]
