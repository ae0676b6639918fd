"""What a format is given, and what it gives back."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, count, islice
from typing import Any, TypeAlias, TypeVar, cast

import pyarrow as pa

from wavefeed.corpus import reading
from wavefeed.corpus.roots import Root
from wavefeed.errors import Error, redacted
from wavefeed.storage.access import Access
from wavefeed.storage.paths import AnyPath, RemotePath
from wavefeed.workers.threads import in_threads

CHUNK_ROWS = 16_384
AUDIO_SUFFIXES = tuple(f".{kind}" for kind in "wav flac mp3 ogg oga opus m4a mp4 aac webm mka sph aif aiff au".split())  # noqa: SIM905
GROUP = "wavefeed:group"
"""A column that numbers the stretches of shards, whose rows are best read together."""
NAME = "wavefeed:name"
"""A column that names the rows that have no id."""
_HEAD_CHARACTERS = 1 << 20
_GROUP_ROWS = 100
_KEPT_FAULTS = 100_000
_Row = TypeVar("_Row")
_Found = TypeVar("_Found")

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
    decimal_commas: bool = False
    """Whether a comma in a number is sure to be its decimal point."""

    def only(self, rows: list[int]) -> "Chunk":
        as_typed, columns = self.as_typed, {name: listed(column) for name, column in self.columns.items()}
        return replace(
            self,
            lines=[self.lines[row] for row in rows],
            columns={name: [values[row] for row in rows] for name, values in columns.items()},
            as_typed=as_typed and (lambda row, name: as_typed(rows[row], name)),
        )


@dataclass
class Manifest:
    """A manifest that is being read, with the settings of `wavefeed.open` and what its format finds out."""

    path: AnyPath
    encoding: str
    access: Access
    skip: bool
    choices: dict[str, str | None]
    given_root: Root | None
    parts: list[AnyPath] = field(default_factory=list)
    """The shards or audio files, if it is several."""
    files: dict[str, AnyPath] = field(default_factory=dict)
    """All that it holds, by relative path, if it is a folder."""

    title: str = ""
    """What the rows' line numbers count in, if that is not `path`."""
    root: str = ""
    """The folder that it names for its audio."""
    notes: list[str] = field(default_factory=list)
    """Warnings about what is left out."""
    group_bytes: list[int] = field(default_factory=list)
    """For each number in the `GROUP` column, the bytes that are read whole for any of its rows."""
    prepared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What it records about each column of prepared arrays."""
    skipped: int = 0
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The line and the message for the first of the rows that were skipped."""
    _found: dict[object, Any] = field(default_factory=dict)
    _counting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        return self.title or str(self.path)

    @property
    def home(self) -> AnyPath:
        return self.path if self.files else self.path.parent

    @property
    def codec(self) -> str:
        return reading.codec_for(self.encoding)

    @property
    def _errors(self) -> str:
        """Where rows may be skipped, a stray byte is kept, and spoils only the row that it gets into."""
        return "surrogateescape" if self.skip else "strict"

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, by which its format is known. The last may be cut."""
        for first, text in reading.passages(
            self.path, self.encoding, whole_lines=False, size=_HEAD_CHARACTERS, errors=self._errors
        ):
            for numbers, lines in blocks_of(first, text):
                return list(zip(numbers, lines, strict=True))
        return []

    @property
    def first_line(self) -> str:
        return self.head[0][1] if self.head else ""

    def beside(self, *names: str) -> list[AnyPath]:
        """Those of these files that lie beside it."""
        paths = [self.path.with_name(name) for name in names]
        found = (in_threads if isinstance(self.path, RemotePath) else map)(lambda path: path.is_file(), paths)
        return list(compress(paths, found))

    def shard_groups(self) -> Iterator[int]:
        """The group of each row in turn, for a shard whose rows can be read singly."""
        while True:
            self.group_bytes.append(0)
            yield from [len(self.group_bytes) - 1] * _GROUP_ROWS

    def fault(self, line: int, cause: str, path: AnyPath | None = None) -> None:
        """Report a bad row. If this returns, the caller leaves the row out."""
        message = redacted(f"{path or self.name}:{line}: {cause}")
        if not self.skip:
            raise Error(message) from None
        with self._counting:
            self.skipped += 1
            if len(self.faults) < _KEPT_FAULTS:
                self.faults.append((line, message))

    def passages(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The text of the manifest, or of a file that goes with it: some whole lines, and the number of the first."""
        return reading.passages(path or self.path, self.encoding, errors=self._errors)

    def raw_lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The number and text of every line."""
        for first, text in self.passages(path):
            yield from enumerate(text.removesuffix("\n").split("\n"), first)

    def lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The same without blank lines, and without the space around each."""
        return ((number, line) for number, raw in self.raw_lines(path) if (line := raw.strip()))

    def text(self, most: int) -> str:
        pieces, size = [], 0
        for _, text in reading.passages(self.path, self.encoding, whole_lines=False):
            pieces.append(text)
            if (size := size + len(text)) > most:
                raise Error(f"{self.path}: it is past the limit of {most:,} characters. Save it as JSON Lines.")
        return "".join(pieces)


@dataclass(frozen=True)
class Format:
    """One kind of manifest."""

    read: Callable[[Manifest], Iterator[Chunk]]
    recognises: Callable[[Manifest], bool] = lambda manifest: False
    sources: Callable[[Manifest], Sequence[AnyPath]] = lambda manifest: [manifest.path]
    """The files that shape the rows, so that the index follows changes to them."""
    names_in_folder: tuple[str, ...] = ()
    """The manifest's usual names, where people give the folder that holds it."""
    suffixes: tuple[str, ...] = ()
    """Those of the files that it takes many of at once, as `parts`."""


def found_once(find: Callable[[Manifest], _Found]) -> Callable[[Manifest], _Found]:
    """For a format's search for its files, which both `sources` and `read` need, and which may ask a remote store."""

    def kept(manifest: Manifest) -> _Found:
        if find not in manifest._found:
            manifest._found[find] = find(manifest)
        return cast(_Found, manifest._found[find])

    return kept


def blocks_of(first: int, passage: str) -> Iterator[tuple[Sequence[int], list[str]]]:
    """The numbers and texts of a passage's lines that are not blank, a chunk at a time."""
    lines = list(map(str.strip, passage.split("\n")))
    numbers, lines = list(compress(count(first), lines)), list(filter(None, lines))
    for start in range(0, len(lines), CHUNK_ROWS):
        yield numbers[start : start + CHUNK_ROWS], lines[start : start + CHUNK_ROWS]


def in_chunks(rows: Iterator[tuple[int, _Row]]) -> Iterator[tuple[list[int], list[_Row]]]:
    """Rows with their lines' numbers, as lists of numbers and of rows, a chunk at a time."""
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield [number for number, _ in chunk], [row for _, row in chunk]


def chunks_of_rows(rows: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Chunk]:
    return (Chunk(numbers, columns_of(chunk)) for numbers, chunk in in_chunks(rows))


def columns_of(rows: Iterable[dict[str, Any]]) -> dict[str, Column]:
    rows = list(rows)
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}
