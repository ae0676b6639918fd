"""The layout of a known corpus that is a folder of audio, and what the layout adds to the folder's rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, columns_of
from wavefeed.manifests.layouts.labels import Labels, ReadLabels
from wavefeed.manifests.layouts.templates import ColumnRule, column_from_rule
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.paths import AnyPath, address_of

_TRIED_CLIPS = 32


@dataclass(frozen=True, eq=False)
class TreeLayout:
    """A corpus that is recognised by its clips' paths. The labels are found from the paths, so any subfolder opens."""

    name: str
    clip: str
    """A pattern for a clip's whole path. Its groups become columns, unless their names begin with "_"."""
    labels: tuple[str, ...] = ()
    """Templates for the label file, which lists a clip under the group `_key`. The first that exists is read."""
    read: ReadLabels | None = None
    fits: Callable[[Manifest, AnyPath], bool] = lambda manifest, file: True
    """A further test of the label file."""
    also_read: str = ""
    """A pattern for the names of other files that `read` takes from the same folder."""
    gives: str = "text"
    """What the labels give, such as "text". A clip that lacks it is dropped. "" keeps all clips."""
    has_gaps: bool = False
    """Whether the published corpus has clips without labels, or labels without clips. If not, these are an error."""
    unlisted: Mapping[str, str] = field(default_factory=dict)
    """The columns of a clip that is kept although the label file does not list it."""
    columns: Mapping[str, ColumnRule] = field(default_factory=dict)
    without_roles: tuple[str, ...] = ()
    audio_from_labels: tuple[str, str] | None = None
    """For a user who opens the label file: a pattern for its name, and the relative folder of its audio."""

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
            files |= {address_of(path): path for name, path in beside if re.fullmatch(self.also_read, name)}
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
            for name, rule in self.columns.items():
                column = None if name in chunk.columns else column_from_rule(rule, result, {})
                result = result if column is None else result.with_columns({name: column})
            for name in result.columns.keys() - chunk.columns.keys():
                manifest.note_inferred(name)
            yield result
        if self.gives:
            self._drop(manifest, "labels whose audio is not there", files.unused())

    def _labelled(self, manifest: Manifest, row: dict[str, Any], files: "_LabelFiles") -> dict[str, Any] | None:
        """Return the row with the columns from its path and its labels, or None if the row is dropped."""
        values = {name: value for name, value in row.items() if value is not None}
        match = self._match(address_of(manifest.home / row["audio"]) if manifest.files else row["audio"])
        if match is None:
            return values
        of_path = {name: value for name, value in match.groupdict().items() if not name.startswith("_") and value}
        file = self._label_file(manifest, match)
        labels = files.labels_in(file) if file else {}
        if file and match["_key"] in labels:
            found = files.take(file, match["_key"])
            return None if found is None else of_path | values | found | {"id": row["id"], "audio": row["audio"]}
        has_value = self.gives in map(role_of, values) or self.gives in values
        if self.labels and self.gives and not has_value and manifest.choices.get("text", "") is not None:
            self._drop(manifest, f"clips without {self.gives}", [row["id"]])
            return None
        return of_path | (dict(self.unlisted) if file else {}) | values

    def _drop(self, manifest: Manifest, what: str, names: list[str]) -> None:
        (manifest.note_dropped if self.has_gaps else manifest.drop_or_raise)(what, names)

    def _match(self, address: str) -> re.Match[str] | None:
        return re.fullmatch(self.clip, address)

    def _label_file(self, manifest: Manifest, match: re.Match[str]) -> AnyPath | None:
        for template in self.labels:
            folder, _, name = template.format_map(match.groupdict("")).rpartition("/")
            if file := manifest.files_in(folder or "/").get(name):
                return file
        return None


class _LabelFiles:
    """A cache of one label file, as a folder's clips come in order. It also tracks the keys that no clip has used."""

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
        """Return the unused keys of the label files in the opened folder. A file above it also covers other folders."""
        within = f"{address_of(self._manifest.path).rstrip('/')}/"
        return sorted(key for address, keys in self._unused.items() if address.startswith(within) for key in keys)
