"""Finding the audio of a table that gives only a name for it, among files and the members of tars."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, listed
from wavefeed.manifests.layouts.templates import column_by, filled
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.members import members_of
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES, without_audio_suffix
from wavefeed.storage.paths import AnyPath, address_of, files_under, location_of, path_of, version_of

_Clips = dict[str, list[tuple[str, str]]]
"""By the name of an audio file, the path and the location of each that has it. Neither name nor path has a suffix."""


@dataclass(frozen=True, eq=False)
class ByName:
    names: tuple[str, ...]
    """Templates for how the path of a row's audio may end. Its suffix does not count."""
    folders: tuple[str, ...]
    """Templates for where to look, from the manifest's folder, without `root=`. The first with audio is taken."""
    has_gaps: bool = False
    """Whether every copy of the corpus lacks some audio, as those of YouTube's videos do."""

    def files(self, manifest: Manifest, constants: Mapping[str, str]) -> dict[str, AnyPath]:
        """The audio files and tars to look among, by their paths from their folder."""
        return manifest.once(self, lambda: self._files(manifest, constants))

    def listing(self, manifest: Manifest, constants: Mapping[str, str]) -> list[object]:
        """Stands for those files."""
        files = self.files(manifest, constants).values()
        return [(address_of(file), file.suffix == ".tar" and version_of(file)) for file in files]

    def added_to(self, manifest: Manifest, chunk: Chunk, constants: Mapping[str, str]) -> Chunk:
        """The rows with their `audio`. If no audio is there at all, they stay without it."""
        if any(role_of(name) == "audio" for name in chunk.columns):
            return chunk
        clips = manifest.once((self, "clips"), lambda: _clips_in(manifest, self.files(manifest, constants)))
        columns = (column_by(template, chunk, constants) for template in self.names)
        names = list(zip(*(listed(column) for column in columns if column is not None), strict=True))
        if not clips:
            example = f", such as {names[0][0]!r}" if names else ""
            manifest.leave_note(
                self, f"{manifest.name}: its audio files are not found{example}. Give their folder as root=."
            )
            return chunk
        locations = [_found(clips, own) for own in names]
        lost = [own[0] for own, location in zip(names, locations, strict=True) if location is None]
        (manifest.leave_out if self.has_gaps else manifest.lose)("rows whose audio is not found", lost)
        chunk = chunk.with_columns({"audio": locations})
        return chunk.only([row for row, location in enumerate(locations) if location]) if lost else chunk

    def _files(self, manifest: Manifest, constants: Mapping[str, str]) -> dict[str, AnyPath]:
        if isinstance(manifest.given_root, str):
            folders = [(path_of(manifest.given_root, manifest.access), True)]
        else:
            folders = [(manifest.home / folder, True) for folder in filled(self.folders, constants)]
            folders.append((manifest.home, False))
        for folder, deep in folders:
            with suppress(Error):  # it does not exist, or cannot be listed
                files = files_under(folder, deep=deep)
                wanted = {
                    name: file for name, file in files.items() if name.lower().endswith((*AUDIO_SUFFIXES, ".tar"))
                }
                if wanted:
                    return wanted
        return {}


def _clips_in(manifest: Manifest, files: dict[str, AnyPath]) -> _Clips:
    """Tars are read only if nothing has been unpacked."""
    locations = [(name, address_of(file)) for name, file in files.items() if file.suffix != ".tar"]
    if not locations:
        for file in files.values():
            members, _ = members_of(location_of(file, manifest.access))
            locations += ((own.name, own.location) for own in members if own.name.lower().endswith(AUDIO_SUFFIXES))
    clips: _Clips = defaultdict(list)
    for name, location in locations:
        path = without_audio_suffix(name)
        clips[path.rpartition("/")[2]].append((path, location))
    return clips


def _found(clips: _Clips, names: tuple[str, ...]) -> str | None:
    for name in (without_audio_suffix(str(name)) for name in names):
        namesakes = clips.get(name.rpartition("/")[2], [])
        matches = [location for path, location in namesakes if f"/{path}".endswith(f"/{name}")]
        if len(matches) > 1:
            raise Error(f"both {matches[0]} and {matches[1]} could be {name!r}. Give the folder of one as root=.")
        if matches:
            return matches[0]
    return None
