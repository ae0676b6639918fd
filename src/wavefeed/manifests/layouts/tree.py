"""The description of a corpus that is a folder of audio, and what it adds to that folder's rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, columns_of
from wavefeed.manifests.layouts.labels import Labels, ReadLabels
from wavefeed.manifests.layouts.templates import Recipe, column_by
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.paths import AnyPath, address_of

_TRIED_CLIPS = 32


@dataclass(frozen=True, eq=False)
class TreeLayout:
    """A corpus that is known by its clips' paths. Its labels are found from those, so any folder of it opens."""

    name: str
    clip: str
    """A pattern for a clip's whole path. Its groups become columns, unless their names begin with "_"."""
    labels: tuple[str, ...] = ()
    """Templates for the file that describes a clip under its group `_key`. The first that exists is read."""
    read: ReadLabels | None = None
    fits: Callable[[Manifest, AnyPath], bool] = lambda manifest, file: True
    """A further test of that file."""
    also_read: str = ""
    """A pattern for the names of other files that `read` takes from the same folder."""
    gives: str = "text"
    """What a clip is left out for lacking, if its labels do not list it. "" keeps all."""
    has_gaps: bool = False
    """Whether it is published with clips that lack labels, or labels that lack clips. Otherwise those are an error."""
    unlisted: Mapping[str, str] = field(default_factory=dict)
    """The columns of a clip that is kept, though its labels do not list it."""
    columns: Mapping[str, Recipe] = field(default_factory=dict)
    without_roles: tuple[str, ...] = ()
    audio_from_labels: tuple[str, str] | None = None
    """For one who opens the labels themselves: a pattern for their name, and the folder of their audio."""

    def describes(self, manifest: Manifest) -> bool:
        if self.gives == SEGMENTS and manifest.annotation_ending is None:
            return False
        matches = filter(
            None, map(self._match, map(address_of, manifest.parts[:: max(1, len(manifest.parts) // _TRIED_CLIPS)]))
        )
        files = [self._label_file(manifest, match) for match in matches]
        if not (self.labels and self.gives):
            return bool(files)
        return any(self.fits(manifest, file) for file in dict.fromkeys(files) if file)

    def sources(self, manifest: Manifest) -> list[AnyPath]:
        matches = filter(None, map(self._match, map(address_of, manifest.parts))) if self.labels else ()
        files = {address_of(file): file for match in matches if (file := self._label_file(manifest, match))}
        for file in list(files.values()) if self.also_read else ():
            beside = manifest.files_in(file.parent).items()
            files |= {address_of(own): own for name, own in beside if re.fullmatch(self.also_read, name)}
        return list(files.values())

    def applied(self, manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        manifest.known_as.append(self.name)
        for role in self.without_roles:
            manifest.choices.setdefault(role, None)
        files = _LabelFiles(manifest, self.read)
        for chunk in chunks:
            rows = {
                line: self._labelled(manifest, row, files) for line, row in zip(chunk.lines, chunk.rows(), strict=True)
            }
            kept = {line: row for line, row in rows.items() if row is not None}
            result = Chunk(list(kept), columns_of(kept.values()))
            for name, recipe in self.columns.items():
                column = None if name in chunk.columns else column_by(recipe, result, {})
                result = result if column is None else result.with_columns({name: column})
            for name in result.columns.keys() - chunk.columns.keys():
                manifest.note_inferred(name)
            yield result
        if self.gives:
            self._drop(manifest, "labels whose audio is not there", files.unused())

    def _labelled(self, manifest: Manifest, row: dict[str, Any], files: "_LabelFiles") -> dict[str, Any] | None:
        """The row with what its path and its labels say. None if it is left out."""
        own = {name: value for name, value in row.items() if value is not None}
        match = self._match(address_of(manifest.home / row["audio"]) if manifest.files else row["audio"])
        if match is None:
            return own
        of_path = {name: value for name, value in match.groupdict().items() if not name.startswith("_") and value}
        file = self._label_file(manifest, match)
        labels = files.labels_in(file) if file else {}
        if file and match["_key"] in labels:
            found = files.take(file, match["_key"])
            return None if found is None else of_path | own | found | {"id": row["id"], "audio": row["audio"]}
        has_own = self.gives in map(role_of, own) or self.gives in own
        if self.labels and self.gives and not has_own and manifest.choices.get("text", "") is not None:
            self._drop(manifest, f"clips without {self.gives}", [row["id"]])
            return None
        return of_path | (dict(self.unlisted) if file else {}) | own

    def _drop(self, manifest: Manifest, what: str, names: list[str]) -> None:
        (manifest.leave_out if self.has_gaps else manifest.lose)(what, names)

    def _match(self, address: str) -> re.Match[str] | None:
        return re.fullmatch(self.clip, address)

    def _label_file(self, manifest: Manifest, match: re.Match[str]) -> AnyPath | None:
        for template in self.labels:
            folder, _, name = template.format_map(match.groupdict("")).rpartition("/")
            if file := manifest.files_in(folder or "/").get(name):
                return file
        return None


class _LabelFiles:
    """The labels of one file at a time, since a folder's clips come in order; and the keys that no clip has had."""

    def __init__(self, manifest: Manifest, read: ReadLabels | None) -> None:
        self._manifest = manifest
        self._read = read
        self._file: AnyPath | None = None
        self._labels: Labels = {}
        self._unused: dict[str, set[str]] = {}

    def labels_in(self, file: AnyPath) -> Labels:
        if file is not self._file and self._read:
            self._file = file
            self._labels = self._read(self._manifest, file)
            self._unused.setdefault(address_of(file), set(self._labels))
        return self._labels

    def take(self, file: AnyPath, key: str) -> dict[str, Any] | None:
        self._unused[address_of(file)].discard(key)
        return self._labels[key]

    def unused(self) -> list[str]:
        """Those of files within the folder that was opened. One above it also describes other folders."""
        within = f"{address_of(self._manifest.path).rstrip('/')}/"
        return sorted(key for address, keys in self._unused.items() if address.startswith(within) for key in keys)
