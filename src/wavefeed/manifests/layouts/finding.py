"""Recognising a known corpus from the path that was given."""

import re
from contextlib import suppress

from wavefeed.errors import Error
from wavefeed.manifests.layouts.known import TABLES, TREES
from wavefeed.manifests.layouts.tree import TreeLayout
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.storage.paths import AnyPath

_OVERLAPPING_SPLITS = ("validated", "invalidated", "other")  # Common Voice's, in the order in which they are preferred


@cached_per_manifest
def tree_of(manifest: Manifest) -> TreeLayout | None:
    """Return the layout that describes a manifest of audio files, or None."""
    return next((tree for tree in TREES if tree.describes(manifest)), None) if manifest.layouts else None


def audio_for_labels(manifest: Manifest) -> AnyPath | None:
    """Return the audio folder that a known corpus's label file describes, or None."""
    for name, folder in (tree.audio_from_labels for tree in TREES if tree.audio_from_labels and manifest.layouts):
        if re.fullmatch(name, manifest.path.name) and (manifest.home / folder).is_dir():
            return manifest.home / folder
    return None


def tables_among(files: dict[str, AnyPath], folder: Manifest) -> list[AnyPath]:
    """Return a known corpus's tables among a folder's files: those of the requested split, or else of all splits."""
    for layout in TABLES if folder.layouts else ():
        by_split = {}
        for name, file in files.items():
            with suppress(Error):  # the file is not text
                if re.fullmatch(layout.in_folder, name) and layout.may_describe(folder.of_file(file)):
                    constants = layout.constants(folder.of_file(file))
                    by_split[constants.get("split", constants.get("part", name))] = file
        if folder.split in by_split:
            return [by_split[folder.split]]
        chosen = [file for split, file in by_split.items() if split not in _OVERLAPPING_SPLITS]
        if chosen or by_split:
            return chosen or [next(by_split[split] for split in _OVERLAPPING_SPLITS if split in by_split)]
    return []
