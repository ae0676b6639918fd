"""Writing an output file atomically, and never over an input file."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from wavefeed.errors import SettingError
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.cache import replacing
from wavefeed.tables.view import View


def checked_output(out: str | os.PathLike[str], inputs: Iterable[View]) -> Path:
    """Return `out` as a path. Raise an error if it is an input file or existing audio, or cannot be written."""
    path = Path(out).expanduser()
    sources = (source for view in inputs for table in view.tables for source in table.origin.files)
    if path.exists() and (
        path.suffix.lower() in AUDIO_SUFFIXES or any(os.path.exists(file) and path.samefile(file) for file in sources)
    ):
        raise SettingError(f"{path} is part of the input, which is never changed. Choose another name.")
    if path.is_dir() or not path.parent.is_dir() or path.suffix.lower() == ".gz":
        raise SettingError(
            f"{path} cannot be written. Give a file name that does not end in .gz, in a folder that exists."
        )
    return path


@contextmanager
def writing(path: Path, source: View) -> Iterator[BinaryIO]:
    """Open a file for atomic writing. Only users who can read the files of `source` can read it."""
    try:
        with replacing(path, readers=source.readers_at(path)) as file:
            yield file
    except OSError as error:
        raise SettingError(f"{path} cannot be written: {error.strerror}.") from None


def stored_beside(manifest: Path, source: View, suffix: str, data: bytes) -> str:
    """Write a file that was given as bytes into the folder NAME-files beside the manifest, and return its path."""
    folder = manifest.absolute().with_name(f"{manifest.stem}-files")
    folder.mkdir(exist_ok=True)
    source.readers_at(folder).restrict(folder)
    file = folder / f"{hashlib.sha256(data).hexdigest()[:32]}.{suffix.rpartition('.')[2]}"
    file.write_bytes(data)
    return str(file)
