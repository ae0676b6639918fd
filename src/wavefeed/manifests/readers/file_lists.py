"""A file that names another on each line: shards, or manifests."""

from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roots import found_root
from wavefeed.storage.addresses import is_relative, joined
from wavefeed.storage.paths import AnyPath, expanded

_LINES_TO_FIND_ROOT = 32


def lists_manifests(manifest: Manifest) -> bool:
    return manifest.first_line.removesuffix(".gz").endswith((".jsonl", ".json"))


def listed_files(manifest: Manifest) -> list[AnyPath]:
    """The files that its lines stand for. Relative ones start from the root, as audio does."""
    lines = [line for _, line in manifest.lines()]
    if isinstance(manifest.given_root, str) and not lists_manifests(manifest):
        root = manifest.given_root
    else:
        root = found_root(manifest.home, [""], lines[:_LINES_TO_FIND_ROOT])
    patterns = (joined(root, line) if is_relative(line) else line for line in lines)
    return [path for pattern in patterns for path in expanded(pattern, manifest.access)]
