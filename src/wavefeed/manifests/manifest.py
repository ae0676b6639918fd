"""The object that a format reads from: a manifest, the options of `wavefeed.open`, and the facts found so far."""

import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, TypeVar, cast

from wavefeed.errors import Error, redacted
from wavefeed.manifests import text
from wavefeed.manifests.chunk import Chunk, blocks_of
from wavefeed.manifests.roles import role_of
from wavefeed.manifests.roots import GivenRoot
from wavefeed.problems import Place, Problem
from wavefeed.storage.access import Access
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, files_under, path_of
from wavefeed.workers.threads import in_threads

_HEAD_CHARACTERS = 1 << 20
_FIRST_LINES = re.compile(r"(?:\s*+[^\n]++\n){200}")
_JSON_DOCUMENT = re.compile(r"\s*(\[|\{\s*\n)")
GROUP_ROWS = 100
_LOCATION_ROLES = ("audio", "start", "end", "duration", "channel")
_MAX_KEPT_PROBLEMS = 100_000
_Found = TypeVar("_Found")


class KnownHeader(NamedTuple):
    """The column names of a known corpus's table. They need not be the names of any role."""

    names: tuple[str, ...]
    first_line: str = ""
    """For a tab-separated table without a header: a pattern that matches its first line."""


@dataclass(kw_only=True)
class ManifestFacts:
    """The facts that are found while a manifest is read. The index stores every field under its name."""

    title: str = ""
    """The name that messages put before a row's line number, if that is not `path`."""
    root: str = ""
    """The audio folder that the manifest names."""
    other_roots: list[str] = field(default_factory=list)
    """The folders to try if the audio is not in `root`."""
    overshoot_seconds: float = 0.0
    """How far the format allows a segment to end after the end of its file."""
    known_as: list[str] = field(default_factory=list)
    """The names of the corpus layouts that were applied."""
    inferred: list[str] = field(default_factory=list)
    """The columns that those layouts added."""
    unread_transcripts: str = ""
    """The error to raise when text is needed, if no row has text but nearby files seem to hold transcripts."""
    has_read_tier: bool = False
    """Whether the segments were read from a tier that `columns=` names."""
    is_stored: bool = False
    """Whether wavefeed wrote the manifest, which then cannot have been misread."""
    notes: list[str] = field(default_factory=list)
    """Messages for the log."""
    failed_rows: str = ""
    """For the output of `prepare` or `pack`: a warning about the rows that failed in that job."""
    group_bytes: list[int] = field(default_factory=list)
    """For each number in the `GROUP` column, the bytes that must be read to get any one row of the group."""
    prepared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the manifest records about each column of prepared arrays."""
    skipped: int = 0
    """The number of bad rows that were skipped."""
    problems: list[Problem] = field(default_factory=list)
    """The problems of the first rows that were skipped."""


@dataclass
class Manifest(ManifestFacts):
    """A manifest that is being read, with the options of `wavefeed.open`."""

    path: AnyPath
    encoding: str
    access: Access
    skip: bool
    choices: dict[str, str | None]
    """The column that `columns=` or a layout has chosen for a role. None says that no column has the role."""
    given_root: GivenRoot | None
    annotation_ending: str | None = ""
    """The ending of the annotation file to read for each recording, such as "en.vtt". "" is any, and None is none."""
    layouts: bool = True
    """Whether to apply the layouts of known corpora. If False, only the format is used."""
    known_headers: Sequence[KnownHeader] = ()
    tier: str | None = None
    """The value of `columns={"segments": ...}`, which may name tiers of the annotation files."""
    split: str | None = None
    """The requested split. It selects files here, and rows later."""
    transcripts: AnyPath | None = None
    time_rate: float = 1.0
    """The number of the manifest's time units in one second."""
    refresh: bool = False
    parts: list[AnyPath] = field(default_factory=list)
    """The shards or audio files, if the manifest consists of such files."""
    files: dict[str, AnyPath] = field(default_factory=dict)
    """All files by relative path, if the manifest is a folder."""
    dropped_counts: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each kind of thing that was dropped, the count and the first example."""
    dropped: list[Chunk] = field(default_factory=list)
    """The rows that were read and then dropped. Their speech is still in the recordings that other rows use."""
    is_read: bool = False
    _found: dict[object, Any] = field(default_factory=dict)
    _count_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        """The manifest's name in messages."""
        return self.title or str(self.path)

    @property
    def home(self) -> AnyPath:
        """The folder where relative paths are looked for first."""
        return self.path if self.files else self.path.parent

    @property
    def _decode_errors(self) -> str:
        """The codec's error handler. If bad rows are skipped, an invalid byte is kept, so only its row fails."""
        return "surrogateescape" if self.skip else "strict"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_count_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _count_lock=threading.Lock())

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first non-blank lines with their numbers, for recognising the format. The last may be truncated."""
        for first, passage in text.passages(
            self.path, self.encoding, whole_lines=False, size=_HEAD_CHARACTERS, errors=self._decode_errors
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
        """Return the paths of the named files that exist in the manifest's folder."""
        paths = [self.path.with_name(name) for name in names]
        mapped = in_threads if isinstance(self.path, RemotePath) else map
        return list(compress(paths, mapped(lambda path: path.is_file(), paths)))

    def cached(self, key: object, find: Callable[[], _Found]) -> _Found:
        """Return the result of `find`, which is called only once for each `key`."""
        if key not in self._found:
            self._found[key] = find()
        return cast(_Found, self._found[key])

    def files_in(self, folder: AnyPath | str) -> dict[str, AnyPath]:
        """Return a folder's files by name, or {} if it cannot be listed. Each folder is listed only once."""

        def listed() -> dict[str, AnyPath]:
            try:
                return files_under(path_of(folder, self.access) if isinstance(folder, str) else folder, deep=False)
            except Error:
                return {}

        return self.cached(("files", folder if isinstance(folder, str) else address_of(folder)), listed)

    def drop_or_raise(self, what: str, names: Sequence[str], count: int | None = None) -> None:
        """Raise an error for data that would be missing from the corpus. If bad rows are skipped, only count it."""
        if names and not self.skip:
            raise Error(
                f"{self.name}: it has {what}, such as {redacted(names[0])}. Add what is missing, or pass "
                'on_error="skip" to drop them.'
            )
        self.note_dropped(what, names, count)

    def note_dropped(self, what: str, names: Sequence[str], count: int | None = None) -> None:
        """Count data that is known to be missing or unwanted, for the log."""
        if names:
            before, first = self.dropped_counts.get(what, (0, names[0]))
            self.dropped_counts[what] = before + (count or len(names)), first

    def without_rows(self, chunk: Chunk, rows: Collection[int]) -> Chunk:
        """Return the chunk without the rows at these positions. Their audio and times are kept in `dropped`."""
        if not rows:
            return chunk
        chosen = self.choices.values()
        locating = {
            name: cells for name, cells in chunk.columns.items() if name in chosen or role_of(name) in _LOCATION_ROLES
        }
        self.dropped.append(Chunk(chunk.lines, locating, decimal_commas=chunk.decimal_commas).only(sorted(rows)))
        return chunk.only(sorted(set(range(len(chunk.lines))).difference(rows)))

    def note_once(self, key: object, note: str) -> None:
        """Add a message for the log, unless one was already added with this `key`."""
        self.cached(("note", key), lambda: self.notes.append(note))

    def note_inferred(self, column: str) -> None:
        if column not in self.inferred:
            self.inferred.append(column)

    def shard_groups(self) -> Iterator[int]:
        """Yield the group number for each row of a shard whose rows can be read one by one."""
        while True:
            self.group_bytes.append(0)
            yield from [len(self.group_bytes) - 1] * GROUP_ROWS

    def report_bad_row(
        self,
        line: int,
        cause: str,
        path: AnyPath | str | None = None,
        *,
        row_id: str | None = None,
        kind: str | None = None,
    ) -> None:
        """Raise an error for a line of the manifest or of `path`, or record the problem if bad rows are skipped.

        If this method returns, the caller must drop the row.
        """
        location = Place(redacted(str(path or self.name)), line, row_id and redacted(row_id))
        problem = Problem(location, redacted(cause), kind)
        if not self.skip:
            raise problem.as_error() from None
        with self._count_lock:
            self.skipped += 1
            if len(self.problems) < _MAX_KEPT_PROBLEMS:
                self.problems.append(problem)

    def passages(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """Yield the text of the manifest or of `path` in blocks of whole lines, each with its first line number."""
        return text.passages(path or self.path, self.encoding, errors=self._decode_errors)

    def raw_lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of every line."""
        for first, passage in self.passages(path):
            yield from enumerate(passage.removesuffix("\n").split("\n"), first)

    def lines(self, path: AnyPath | None = None) -> Iterator[tuple[int, str]]:
        """Yield the number and the stripped text of every non-blank line."""
        return ((number, line) for number, raw in self.raw_lines(path) if (line := raw.strip()))

    def of_file(self, path: AnyPath) -> "Manifest":
        """Return a separate manifest for another file, with the same options for reading text."""
        return Manifest(path, self.encoding, self.access, self.skip, {}, None, None, self.layouts, self.known_headers)

    def include_bad_rows(self, other: "Manifest") -> None:
        """Add the skipped rows of a manifest that `of_file` returned."""
        self.skipped += other.skipped
        self.problems += other.problems


def cached_per_manifest(find: Callable[[Manifest], _Found]) -> Callable[[Manifest], _Found]:
    """Decorate a function so that it runs only once for each manifest.

    A format's `sources` and `read` both need to search for its files, and a search may make remote requests.
    """

    return lambda manifest: manifest.cached(find, lambda: find(manifest))
