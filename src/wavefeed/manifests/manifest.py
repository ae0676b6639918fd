"""What a format is given: the manifest, the settings of `wavefeed.open`, and a place for what it finds out."""

import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, TypeVar, cast

from wavefeed.errors import Error, redacted
from wavefeed.faults import Fault, Place
from wavefeed.manifests import text
from wavefeed.manifests.chunk import Chunk, blocks_of
from wavefeed.manifests.roles import role_of
from wavefeed.manifests.roots import GivenRoot
from wavefeed.storage.access import Access
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, files_under, path_of
from wavefeed.workers.threads import in_threads

_HEAD_CHARACTERS = 1 << 20
_FIRST_LINES = re.compile(r"(?:\s*+[^\n]++\n){200}")
_JSON_DOCUMENT = re.compile(r"\s*(\[|\{\s*\n)")
GROUP_ROWS = 100
_LOCATING = ("audio", "start", "end", "duration", "channel")
_KEPT_FAULTS = 100_000
_Found = TypeVar("_Found")


class KnownHeader(NamedTuple):
    """The names of a known table's columns, which need not be those of any role."""

    names: tuple[str, ...]
    first_line: str = ""
    """For a table between tabs that has no header: a pattern by which its first line is known."""


@dataclass(kw_only=True)
class Findings:
    """What reading a manifest finds out about it. Its index keeps all of this."""

    title: str = ""
    """What the rows' line numbers count in, if that is not `path`."""
    root: str = ""
    """The folder that it names for its audio."""
    other_roots: list[str] = field(default_factory=list)
    """Those to try if the audio is not there."""
    overshoot_seconds: float = 0.0
    """How far its format lets a segment end past its file."""
    known_as: list[str] = field(default_factory=list)
    """The layouts that it has been read as."""
    inferred: list[str] = field(default_factory=list)
    """The columns that those have added."""
    unread_transcripts: str = ""
    """The error for whoever needs its text, if its rows have none though files near them seem to hold it."""
    has_read_tier: bool = False
    """Whether `columns=` has named a tier, which has given the segments."""
    is_stored: bool = False
    """Whether wavefeed wrote it, so that it cannot have been misread."""
    notes: list[str] = field(default_factory=list)
    """Remarks for the log."""
    failed_rows: str = ""
    """A warning about the rows that `prepare` or `pack` left out, if it is their output."""
    group_bytes: list[int] = field(default_factory=list)
    """For each number in the `GROUP` column, the bytes that are read whole for any of its rows."""
    prepared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What it records about each column of prepared arrays."""
    skipped: int = 0
    faults: list[Fault] = field(default_factory=list)
    """Those of the first rows that were skipped."""


@dataclass
class Manifest(Findings):
    """A manifest that is being read, with the settings of `wavefeed.open`."""

    path: AnyPath
    encoding: str
    access: Access
    skip: bool
    choices: dict[str, str | None]
    given_root: GivenRoot | None
    annotation_ending: str | None = ""
    """How the annotation files to read beside each recording end, such as "en.vtt". "" takes any, and None none."""
    layouts: bool = True
    """Whether a corpus that is known by its shape is read as such, and not as its plain format."""
    known_headers: Sequence[KnownHeader] = ()
    tier: str | None = None
    """What `columns=` names as the segments, which may be tiers of the annotation files."""
    split: str | None = None
    """The split that is wanted. It chooses among files here, and among rows later."""
    transcripts: AnyPath | None = None
    time_rate: float = 1.0
    """The units of its times in a second."""
    refresh: bool = False
    parts: list[AnyPath] = field(default_factory=list)
    """The shards or audio files, if it is several."""
    files: dict[str, AnyPath] = field(default_factory=dict)
    """All that it holds, by relative path, if it is a folder."""
    left_out: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each kind of thing that a layout has left out, their count and the first."""
    dropped: list[Chunk] = field(default_factory=list)
    """The rows that were read and then dropped. Their speech is still in the recordings of other rows."""
    is_read: bool = False
    _found: dict[object, Any] = field(default_factory=dict)
    _counting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        """How messages name it."""
        return self.title or str(self.path)

    @property
    def home(self) -> AnyPath:
        """The folder where relative paths are looked for first."""
        return self.path if self.files else self.path.parent

    @property
    def _errors(self) -> str:
        """Where rows may be skipped, a stray byte is kept, and spoils only the row that it gets into."""
        return "surrogateescape" if self.skip else "strict"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_counting"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _counting=threading.Lock())

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, by which its format is known. The last may be cut."""
        for first, passage in text.passages(
            self.path, self.encoding, whole_lines=False, size=_HEAD_CHARACTERS, errors=self._errors
        ):
            # The first item of an indented JSON document may have any number of lines.
            few_lines = None if _JSON_DOCUMENT.match(passage) else _FIRST_LINES.match(passage)
            for numbers, lines in blocks_of(first, few_lines[0] if few_lines else passage):
                return list(zip(numbers, lines, strict=True))
        return []

    @property
    def first_line(self) -> str:
        return self.head[0][1] if self.head else ""

    def beside(self, *names: str) -> list[AnyPath]:
        """Those of these files that lie beside it."""
        paths = [self.path.with_name(name) for name in names]
        mapped = in_threads if isinstance(self.path, RemotePath) else map
        return list(compress(paths, mapped(lambda path: path.is_file(), paths)))

    def once(self, key: object, find: Callable[[], _Found]) -> _Found:
        """What `find` gives, which is kept under `key`."""
        if key not in self._found:
            self._found[key] = find()
        return cast(_Found, self._found[key])

    def files_in(self, folder: AnyPath | str) -> dict[str, AnyPath]:
        """The files in any folder by their names, or none if it cannot be listed. Each is listed once."""

        def listed() -> dict[str, AnyPath]:
            try:
                return files_under(path_of(folder, self.access) if isinstance(folder, str) else folder, deep=False)
            except Error:
                return {}

        return self.once(("files", folder if isinstance(folder, str) else address_of(folder)), listed)

    def lose(self, what: str, names: Sequence[str], count: int | None = None) -> None:
        """Raise an error for things that would vanish from the corpus or, if bad rows are skipped, count them."""
        if names and not self.skip:
            raise Error(
                f"{self.name}: it has {what}, such as {redacted(names[0])}. Add what is missing, or pass "
                "on_error='skip' to drop them."
            )
        self.leave_out(what, names, count)

    def leave_out(self, what: str, names: Sequence[str], count: int | None = None) -> None:
        """Count things that are known to be missing or unwanted, for the log."""
        if names:
            before, first = self.left_out.get(what, (0, names[0]))
            self.left_out[what] = before + (count or len(names)), first

    def without_rows(self, chunk: Chunk, rows: Collection[int]) -> Chunk:
        """The chunk without the rows at these positions, whose audio and times are kept in `dropped`."""
        if not rows:
            return chunk
        chosen = self.choices.values()
        locating = {
            name: cells for name, cells in chunk.columns.items() if name in chosen or role_of(name) in _LOCATING
        }
        self.dropped.append(Chunk(chunk.lines, locating, decimal_commas=chunk.decimal_commas).only(sorted(rows)))
        return chunk.only(sorted(set(range(len(chunk.lines))).difference(rows)))

    def leave_note(self, key: object, note: str) -> None:
        """Add a remark for the log, unless there is one under `key`."""
        self.once(("note", key), lambda: self.notes.append(note))

    def note_inferred(self, column: str) -> None:
        if column not in self.inferred:
            self.inferred.append(column)

    def shard_groups(self) -> Iterator[int]:
        """The group of each row in turn, for a shard whose rows can be read singly."""
        while True:
            self.group_bytes.append(0)
            yield from [len(self.group_bytes) - 1] * GROUP_ROWS

    def fault(
        self,
        line: int,
        cause: str,
        path: AnyPath | str | None = None,
        *,
        row_id: str | None = None,
        kind: str | None = None,
    ) -> None:
        """Report a bad row, at a line of the manifest or of `path`. If this returns, the caller leaves the row out."""
        place = Place(redacted(str(path or self.name)), line, row_id and redacted(row_id))
        fault = Fault(place, redacted(cause), kind)
        if not self.skip:
            raise fault.as_error() from None
        with self._counting:
            self.skipped += 1
            if len(self.faults) < _KEPT_FAULTS:
                self.faults.append(fault)

    def passages(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The text of the manifest, or of a file that goes with it: some whole lines, and the number of the first."""
        return text.passages(path or self.path, self.encoding, errors=self._errors)

    def raw_lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The number and text of every line."""
        for first, passage in self.passages(path):
            yield from enumerate(passage.removesuffix("\n").split("\n"), first)

    def lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """The same without blank lines, and without the space around each."""
        return ((number, line) for number, raw in self.raw_lines(path) if (line := raw.strip()))

    def of_file(self, path: AnyPath) -> "Manifest":
        """Another file as a manifest of its own, with the same settings for reading text."""
        return Manifest(path, self.encoding, self.access, self.skip, {}, None, None, self.layouts, self.known_headers)

    def include_faults(self, other: "Manifest") -> None:
        """Count the rows that a manifest from `of_file` has skipped."""
        self.skipped += other.skipped
        self.faults += other.faults


def found_once(find: Callable[[Manifest], _Found]) -> Callable[[Manifest], _Found]:
    """For a format's search for its files, which both `sources` and `read` need, and which may ask a remote store."""

    return lambda manifest: manifest.once(find, lambda: find(manifest))
