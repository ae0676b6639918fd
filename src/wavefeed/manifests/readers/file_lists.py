"""A file that names another on each line: shards, or manifests."""

import re

from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roots import found_root
from wavefeed.storage.addresses import is_relative, joined
from wavefeed.storage.paths import AnyPath, expanded

_LINES_TO_FIND_ROOT = 32
_LIST_SUFFIXES = (".list", ".lst", ".txt", "")
_MANIFEST = re.compile(r'[^\t|,"]+\.jsonl?(\.gz)?')


def lists_manifests(manifest: Manifest) -> bool:
    """Whether its first lines are each the path of a JSON manifest, and nothing else."""
    if manifest.path.suffix not in _LIST_SUFFIXES or manifest.path.name == "segments":
        return False
    return bool(manifest.head) and all(_MANIFEST.fullmatch(line) for _, line in manifest.head[:3])


def listed_files(manifest: Manifest) -> list[AnyPath]:
    """The files that its lines stand for. Relative ones start from the root, as audio does."""
    lines = [line for _, line in manifest.lines()]
    if isinstance(manifest.given_root, str) and not lists_manifests(manifest):
        root = manifest.given_root
    else:
        root = found_root(manifest.home, [""], lines[:_LINES_TO_FIND_ROOT])
    patterns = (joined(root, line) if is_relative(line) else line for line in lines)
    return [path for pattern in patterns for path in expanded(pattern, manifest.access)]
