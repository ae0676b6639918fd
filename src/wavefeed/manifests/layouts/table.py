"""The layout of a known corpus that has a manifest, and how the layout changes the manifest's rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.layouts.by_name import ByName
from wavefeed.manifests.layouts.templates import ColumnRule, column_from_rule, filled
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath, address_of

ChunkStep = Callable[[Manifest, Chunk], Chunk]


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A corpus that is recognised by the names of its columns, in any format."""

    name: str
    known_by: tuple[str, ...]
    """The columns by which the corpus is recognised."""
    fits: Callable[[Chunk], bool] = lambda chunk: True
    """A further test of the first rows."""
    first_line: str = ""
    """For a table without a header: a pattern for the first line. `known_by` then names all the columns."""
    file: str = ""
    """A pattern for the end of the manifest's path. Templates may use its groups, and `stem`."""
    in_folder: str = ""
    """A pattern for the names of the manifests to read when the user opens their folder."""
    beside: Callable[[Manifest], list[AnyPath]] = lambda manifest: []
    """Returns the other files that `step` reads."""
    step: ChunkStep = lambda manifest, chunk: chunk
    """Any change that `columns` cannot make. It is applied first."""
    columns: Mapping[str, ColumnRule] = field(default_factory=dict)
    """The columns to add, unless the manifest has them."""
    without_roles: tuple[str, ...] = ()
    """The roles that a column would wrongly get from its name."""
    roots: tuple[str, ...] = ()
    """Templates for the folders that the audio paths may start from."""
    audio: ByName | None = None
    """How to find the audio, if the manifest gives no paths."""

    def constants(self, manifest: Manifest) -> dict[str, str]:
        """Return the values for templates that come from the manifest's path."""
        found = re.search(f"(?:{self.file})$", address_of(manifest.path).partition("?")[0])
        groups = {name: value for name, value in found.groupdict().items() if value} if found else {}
        return {"stem": manifest.path.name.partition(".")[0]} | groups

    def may_describe(self, manifest: Manifest) -> bool:
        """Return whether the first lines of a text manifest contain all the column names. No row is parsed for this."""
        if self.first_line:
            return re.fullmatch(self.first_line, manifest.first_line) is not None
        head = "\n".join(line for _, line in manifest.head[:100])
        return all(name in head for name in self.known_by)

    def begin(self, manifest: Manifest) -> None:
        """Record the layout's name, roles and roots in the manifest."""
        manifest.known_as.append(self.name)
        for role in self.without_roles:
            manifest.choices.setdefault(role, None)
        if self.roots:
            manifest.root, *manifest.other_roots = [*filled(self.roots, self.constants(manifest)), ""]

    def applied(self, manifest: Manifest, chunk: Chunk) -> Chunk:
        chunk = self.step(manifest, chunk)
        constants = self.constants(manifest)
        for name, rule in self.columns.items():
            column = None if name in chunk.columns else column_from_rule(rule, chunk, constants)
            if column is not None:
                chunk = chunk.with_columns({name: column})
                manifest.note_inferred(name)
        if self.audio and "audio" not in manifest.choices:
            return self.audio.added_to(manifest, chunk, constants)
        return chunk
