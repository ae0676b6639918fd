"""Recognising a known corpus from the path that was given."""

import re
from contextlib import suppress

from wavefeed.errors import Error
from wavefeed.manifests.layouts.known import TABLES, TREES
from wavefeed.manifests.layouts.tree import TreeLayout
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.storage.paths import AnyPath

_OVERLAPPING_SPLITS = ("validated", "invalidated", "other")  # Common Voice's, in the order in which they are preferred


@found_once
def tree_of(manifest: Manifest) -> TreeLayout | None:
    """The layout of a manifest of audio files."""
    return next((tree for tree in TREES if tree.describes(manifest)), None) if manifest.layouts else None


def audio_for_labels(manifest: Manifest) -> AnyPath | None:
    """The folder of audio that a known file of labels describes."""
    for name, folder in (tree.audio_from_labels for tree in TREES if tree.audio_from_labels and manifest.layouts):
        if re.fullmatch(name, manifest.path.name) and (manifest.home / folder).is_dir():
            return manifest.home / folder
    return None


def tables_among(files: dict[str, AnyPath], folder: Manifest) -> list[AnyPath]:
    """The tables of a known corpus among a folder's files: those of the wanted split, or else of all."""
    for layout in TABLES if folder.layouts else ():
        by_split = {}
        for name, file in files.items():
            with suppress(Error):  # a file that is no text
                if re.fullmatch(layout.in_folder, name) and layout.may_describe(folder.of_file(file)):
                    constants = layout.constants(folder.of_file(file))
                    by_split[constants.get("split", constants.get("part", name))] = file
        if folder.split in by_split:
            return [by_split[folder.split]]
        chosen = [file for split, file in by_split.items() if split not in _OVERLAPPING_SPLITS]
        if chosen or by_split:
            return chosen or [next(by_split[split] for split in _OVERLAPPING_SPLITS if split in by_split)]
    return []
