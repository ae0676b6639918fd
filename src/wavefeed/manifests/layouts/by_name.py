"""Finding the audio for a table that gives only names, among files and the members of tars."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, listed
from wavefeed.manifests.layouts.templates import column_from_rule, filled
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.members import members_of
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES, without_audio_suffix
from wavefeed.storage.paths import AnyPath, address_of, files_under, location_of, path_of, version_of

_Clips = dict[str, list[tuple[str, str]]]
"""For each name, the path and the location of every audio file with that name. Names and paths have no suffix."""


@dataclass(frozen=True, eq=False)
class ByName:
    """A rule for finding each row's audio by its file name."""

    names: tuple[str, ...]
    """Templates for the end of the path of a row's audio. The suffix is ignored."""
    folders: tuple[str, ...]
    """Templates for the folders to search without `root=`, relative to the manifest. The first with audio is used."""
    has_gaps: bool = False
    """Whether every copy of the corpus lacks some audio, as corpora of YouTube videos do."""

    def files(self, manifest: Manifest, constants: Mapping[str, str]) -> dict[str, AnyPath]:
        """Return the audio files and tars to search, by path relative to their folder."""
        return manifest.cached(self, lambda: self._files(manifest, constants))

    def listing(self, manifest: Manifest, constants: Mapping[str, str]) -> list[object]:
        """Return a value that changes when the result of `files` changes."""
        files = self.files(manifest, constants).values()
        return [(address_of(file), file.suffix == ".tar" and version_of(file)) for file in files]

    def added_to(self, manifest: Manifest, chunk: Chunk, constants: Mapping[str, str]) -> Chunk:
        """Return the rows with an `audio` column. If no audio is found at all, return them unchanged."""
        if any(role_of(name) == "audio" for name in chunk.columns):
            return chunk
        clips = manifest.cached((self, "clips"), lambda: _clips_in(manifest, self.files(manifest, constants)))
        columns = (column_from_rule(template, chunk, constants) for template in self.names)
        names = list(zip(*(listed(column) for column in columns if column is not None), strict=True))
        if not clips:
            example = f", such as {names[0][0]!r}" if names else ""
            manifest.note_once(
                self, f"{manifest.name}: its audio files are not found{example}. Give their folder as root=."
            )
            return chunk
        locations = [_found(clips, row_names) for row_names in names]
        missing = [row_names[0] for row_names, location in zip(names, locations, strict=True) if location is None]
        (manifest.note_dropped if self.has_gaps else manifest.drop_or_raise)("rows whose audio is not found", missing)
        chunk = chunk.with_columns({"audio": locations})
        return chunk.only([row for row, location in enumerate(locations) if location]) if missing else chunk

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
    """Return the audio files by name. Tars are read only if there is no unpacked audio."""
    locations = [(name, address_of(file)) for name, file in files.items() if file.suffix != ".tar"]
    if not locations:
        for file in files.values():
            members, _ = members_of(location_of(file, manifest.access))
            locations += (
                (member.name, member.location) for member in members if member.name.lower().endswith(AUDIO_SUFFIXES)
            )
    clips: _Clips = defaultdict(list)
    for name, location in locations:
        path = without_audio_suffix(name)
        clips[path.rpartition("/")[2]].append((path, location))
    return clips


def _found(clips: _Clips, names: tuple[str, ...]) -> str | None:
    for name in (without_audio_suffix(str(name)) for name in names):
        candidates = clips.get(name.rpartition("/")[2], [])
        matches = [location for path, location in candidates if f"/{path}".endswith(f"/{name}")]
        if len(matches) > 1:
            raise Error(f"both {matches[0]} and {matches[1]} could be {name!r}. Give the folder of one as root=.")
        if matches:
            return matches[0]
    return None
