"""What a format is given: the manifest, the settings of `wavefeed.open`, and a place for what it finds out."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar, cast

from wavefeed.errors import Error, redacted
from wavefeed.faults import Fault, Place
from wavefeed.manifests import text
from wavefeed.manifests.chunk import blocks_of
from wavefeed.manifests.roots import GivenRoot
from wavefeed.storage.access import Access
from wavefeed.storage.paths import AnyPath, RemotePath
from wavefeed.workers.threads import in_threads

_HEAD_CHARACTERS = 1 << 20
_GROUP_ROWS = 100
_KEPT_FAULTS = 100_000
_Found = TypeVar("_Found")


@dataclass
class Manifest:
    """A manifest that is being read, with the settings of `wavefeed.open` and what its format finds out."""

    path: AnyPath
    encoding: str
    access: Access
    skip: bool
    choices: dict[str, str | None]
    given_root: GivenRoot | None
    annotation_ending: str | None = ""
    """How the annotation files to read beside each recording end, such as "en.vtt". "" takes any, and None none."""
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
    failed_rows: str = ""
    """A warning about the rows that `prepare` or `pack` left out, if it is their output."""
    group_bytes: list[int] = field(default_factory=list)
    """For each number in the `GROUP` column, the bytes that are read whole for any of its rows."""
    prepared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What it records about each column of prepared arrays."""
    skipped: int = 0
    faults: list[Fault] = field(default_factory=list)
    """Those of the first rows that were skipped."""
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
    def codec(self) -> str:
        return text.codec_for(self.encoding)

    @property
    def _errors(self) -> str:
        """Where rows may be skipped, a stray byte is kept, and spoils only the row that it gets into."""
        return "surrogateescape" if self.skip else "strict"

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, by which its format is known. The last may be cut."""
        for first, passage in text.passages(
            self.path, self.encoding, whole_lines=False, size=_HEAD_CHARACTERS, errors=self._errors
        ):
            for numbers, lines in blocks_of(first, passage):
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

    def shard_groups(self) -> Iterator[int]:
        """The group of each row in turn, for a shard whose rows can be read singly."""
        while True:
            self.group_bytes.append(0)
            yield from [len(self.group_bytes) - 1] * _GROUP_ROWS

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

    def whole_text(self, most: int) -> str:
        """All the manifest's text, which may have at most so many characters."""
        passages = []
        size = 0
        for _, passage in text.passages(self.path, self.encoding, whole_lines=False):
            passages.append(passage)
            size += len(passage)
            if size > most:
                raise Error(f"{self.path}: it is past the limit of {most:,} characters. Save it as JSON Lines.")
        return "".join(passages)


def found_once(find: Callable[[Manifest], _Found]) -> Callable[[Manifest], _Found]:
    """For a format's search for its files, which both `sources` and `read` need, and which may ask a remote store."""

    def kept(manifest: Manifest) -> _Found:
        if find not in manifest._found:
            manifest._found[find] = find(manifest)
        return cast(_Found, manifest._found[find])

    return kept
