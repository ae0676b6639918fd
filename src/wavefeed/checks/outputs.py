"""Writing a corpus as JSON Lines that open from anywhere, and never over what was read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.standalone import json_line, standing_alone
from wavefeed.errors import SettingError
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.cache import replacing


def checked_output(out: str | os.PathLike[str], inputs: Iterable[Corpus]) -> Path:
    path = Path(out).expanduser()
    sources = (source for corpus in inputs for table in corpus._stack.tables for source in table.sources)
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


def write_rows(file: BinaryIO, corpus: Corpus, seconds: Iterable[float]) -> None:
    for row, duration in zip(corpus, seconds, strict=True):
        file.write(json_line(standing_alone(row, {"duration": duration if duration > 0 else None})))
