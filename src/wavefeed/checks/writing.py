"""Writing a corpus as JSON Lines that open from anywhere, and never over what was read."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from wavefeed.checks.inspection import side_values
from wavefeed.corpus import messages
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.manifest import AUDIO_SUFFIXES
from wavefeed.corpus.roles import role_of
from wavefeed.corpus.row import Row
from wavefeed.corpus.values import plain
from wavefeed.errors import SettingError
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, protocol_of
from wavefeed.storage.cache import replacing
from wavefeed.storage.pipes import understood, words_of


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
        file.write(json.dumps(_standing_alone(row, duration), ensure_ascii=False, default=plain).encode() + b"\n")


def _standing_alone(row: Row, seconds: float) -> dict[str, Any]:
    values: dict[str, Any] = {name: row[name] for name in row if name != "duration"} | {
        "duration": seconds if seconds > 0 else None
    }
    for name in ("audio", *(column for column, _ in side_values(row))):
        if isinstance(values.get(name), str):
            values[name] = _absolute(row._table.resolve(row._number, values[name], name))
    if row._table.conversation(row._number):
        values[messages.COLUMN] = messages.with_paths(
            values[messages.COLUMN], lambda path: row._table.resolve(row._number, path, "")
        )

    def name_for(name: str) -> str:
        """An ordinary column must not gain a role. A start and a duration say all that an end would."""
        role = role_of(name)
        own = name == role and role != "end"
        return f"original_{name}" if role and not own and (role == "end" or values.get(role) is None) else name

    return {name_for(name): value for name, value in values.items() if value is not None}


def _absolute(location: Location) -> str:
    if not is_command(location):
        return str(location)
    if (pipe := understood(location)) and not is_relative(pipe.file):
        return str(location)
    if pipe:
        file = joined(location.folder, pipe.file)
        moved = (
            " ".join(
                word if word == "|" else shlex.quote(file if word == pipe.file else word) for word in words_of(location)
            )
            + " |"
        )
        if understood(moved) == replace(pipe, file=file):
            return moved
    return str(location) if protocol_of(location.folder) else f"cd {shlex.quote(location.folder)} && {location}"
