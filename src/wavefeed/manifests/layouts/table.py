"""The description of a corpus that has a manifest, and what it does to that one's rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.layouts.by_name import ByName
from wavefeed.manifests.layouts.templates import Recipe, column_by, filled
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath, address_of

Step = Callable[[Manifest, Chunk], Chunk]


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A corpus that is known by the names of its columns, in any format."""

    name: str
    has: tuple[str, ...]
    """The columns that it is known by."""
    fits: Callable[[Chunk], bool] = lambda chunk: True
    """A further test of its first rows."""
    first_line: str = ""
    """If it has no header: a pattern for its first line. `has` then names all its columns."""
    file: str = ""
    """A pattern for the end of its manifest's path. Templates may name its groups, and `stem`."""
    in_folder: str = ""
    """A pattern for the names of the manifests that stand for the folder which holds them."""
    beside: Callable[[Manifest], list[AnyPath]] = lambda manifest: []
    """The other files that `step` reads."""
    step: Step = lambda manifest, chunk: chunk
    """Any change that new columns cannot make. It comes first."""
    columns: Mapping[str, Recipe] = field(default_factory=dict)
    """Those to add, unless it has them."""
    without_roles: tuple[str, ...] = ()
    """The roles that one of its columns would wrongly get."""
    roots: tuple[str, ...] = ()
    """Templates for the folders that its audio's paths may start from."""
    audio: ByName | None = None
    """How to find its audio, if it gives no paths."""

    def constants(self, manifest: Manifest) -> dict[str, str]:
        """What the manifest's own path says."""
        found = re.search(f"(?:{self.file})$", address_of(manifest.path).partition("?")[0])
        groups = {name: value for name, value in found.groupdict().items() if value} if found else {}
        return {"stem": manifest.path.name.partition(".")[0]} | groups

    def may_describe(self, manifest: Manifest) -> bool:
        """Whether a text manifest's beginning has all the names. That is known before its rows are read."""
        if self.first_line:
            return re.fullmatch(self.first_line, manifest.first_line) is not None
        head = "\n".join(line for _, line in manifest.head[:100])
        return all(name in head for name in self.has)

    def begin(self, manifest: Manifest) -> None:
        """Note what it says of the whole manifest."""
        manifest.known_as.append(self.name)
        for role in self.without_roles:
            manifest.choices.setdefault(role, None)
        if self.roots:
            manifest.root, *manifest.other_roots = [*filled(self.roots, self.constants(manifest)), ""]

    def applied(self, manifest: Manifest, chunk: Chunk) -> Chunk:
        chunk = self.step(manifest, chunk)
        constants = self.constants(manifest)
        for name, recipe in self.columns.items():
            column = None if name in chunk.columns else column_by(recipe, chunk, constants)
            if column is not None:
                chunk = chunk.with_columns({name: column})
                manifest.note_inferred(name)
        if self.audio and "audio" not in manifest.choices:
            return self.audio.added_to(manifest, chunk, constants)
        return chunk
