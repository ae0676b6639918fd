"""The folder that a corpus's relative paths start from."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from wavefeed.errors import SettingError
from wavefeed.storage.addresses import from_windows, is_of_windows, is_relative, protocol_of, shown
from wavefeed.storage.paths import AnyPath, RemotePath

Folder = str | os.PathLike[str]
GivenRoot = str | dict[str, str]
"""One folder, or a folder for each source."""


def checked_root(root: Folder | Mapping[str, Folder] | None) -> GivenRoot | None:
    """Check the `root=` option, and return it with absolute paths."""
    if isinstance(root, Mapping):
        return {str(source): _folder(folder) for source, folder in root.items()}
    return None if root is None else _folder(root)


def _folder(root: Folder) -> str:
    if isinstance(root, str) and protocol_of(root):
        return root
    if not isinstance(root, str | os.PathLike) or not Path(root).expanduser().is_dir():
        raise SettingError(f"root={shown(str(root))!r} is not a folder. Give the folder that holds the audio.")
    return str(Path(root).expanduser().absolute())


def find_root(home: AnyPath, named: Sequence[str], paths: Sequence[str]) -> str:
    """Return the root of a manifest in the folder `home`: the first candidate that holds any of `paths`.

    The candidates are the manifest's folder, the working folder, and the parents of the manifest's folder. `named`
    lists the audio folders that the manifest names, which are relative to a candidate. "" is the candidate itself.
    """
    if named[0] and not is_relative(named[0]):
        return named[0]
    if isinstance(home, RemotePath):
        remote = [home / folder for folder in named]
        found = (root for root in remote if len(remote) > 1 and paths and (root / paths[0]).is_file())
        return next(found, remote[0]).url
    starts = [home.absolute(), Path.cwd(), *Path(os.path.abspath(home)).parents]
    candidates = [start / folder for start in starts for folder in named]
    candidates.append(home.absolute())
    for root in candidates:
        if any(
            os.path.exists(root / (from_windows(path, str(root)) if is_of_windows(path) else path)) for path in paths
        ):
            return str(root)
    return str(candidates[0])
