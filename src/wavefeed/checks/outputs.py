"""Writing a corpus as JSON Lines that open from anywhere, and never over what was read."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.corpus.side_files import SideFiles
from wavefeed.corpus.standalone import columns_in_cache, copied, json_line, standing_alone
from wavefeed.errors import SettingError
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.cache import replacing


def checked_output(out: str | os.PathLike[str], inputs: Iterable[Corpus]) -> Path:
    path = Path(out).expanduser()
    sources = (source for corpus in inputs for table in view_of(corpus).tables for source in table.sources)
    if path.exists() and (
        path.suffix.lower() in AUDIO_SUFFIXES or any(os.path.exists(own) and path.samefile(own) for own in sources)
    ):
        raise SettingError(f"{path} is part of the input, which is never changed. Choose another name.")
    if path.is_dir() or not path.parent.is_dir() or path.suffix.lower() == ".gz":
        raise SettingError(f"{path} cannot be written. Give a file's name, without .gz, in a folder that exists.")
    return path


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise SettingError(f"{path} cannot be written: {error.strerror}.") from None


def write_rows(path: Path, corpus: Corpus, seconds: Iterable[float]) -> None:
    """Write the rows with these durations. Files that were given as bytes go into the folder NAME-files beside them."""
    side_files = SideFiles.of(view_of(corpus))
    folder = path.absolute().with_name(f"{path.stem}-files")

    def store(suffix: str, data: bytes) -> str:
        folder.mkdir(exist_ok=True)
        file = folder / f"{hashlib.sha256(data).hexdigest()[:32]}.{suffix.rpartition('.')[2]}"
        file.write_bytes(data)
        return str(file)

    with writing(path) as file:
        for row, duration in zip(corpus, seconds, strict=True):
            changes: dict[str, object] = {
                column: copied(row[column], column, store) for column in columns_in_cache(row)
            }
            changes["duration"] = duration if duration > 0 else None
            file.write(json_line(standing_alone(row, side_files, changes)))
