"""Files that list shards or manifests, one on each line."""

import re

from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roots import find_root
from wavefeed.storage.addresses import is_relative, joined
from wavefeed.storage.paths import AnyPath, expanded

_LINES_TO_FIND_ROOT = 32
_LIST_SUFFIXES = (".list", ".lst", ".txt", "")
_MANIFEST = re.compile(r'[^\t|,"]+\.jsonl?(\.gz)?')


def lists_manifests(manifest: Manifest) -> bool:
    """Return whether each of the first lines is just the path of a JSON manifest."""
    if manifest.path.suffix not in _LIST_SUFFIXES or manifest.path.name == "segments":
        return False
    return bool(manifest.head) and all(_MANIFEST.fullmatch(line) for _, line in manifest.head[:3])


def listed_files(manifest: Manifest) -> list[AnyPath]:
    """Return the files that the manifest's lines stand for. Relative paths start from the root, as audio paths do."""
    lines = [line for _, line in manifest.lines()]
    if isinstance(manifest.given_root, str) and not lists_manifests(manifest):
        root = manifest.given_root
    else:
        root = find_root(manifest.home, [""], lines[:_LINES_TO_FIND_ROOT])
    patterns = (joined(root, line) if is_relative(line) else line for line in lines)
    return [path for pattern in patterns for path in expanded(pattern, manifest.access)]
