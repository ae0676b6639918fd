"""A Hugging Face dataset whose rows name their audio: saved with `save_to_disk`, or given as an object."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from wavefeed.corpus.manifest import CHUNK_ROWS, Chunk, Format, Manifest
from wavefeed.errors import Error, SettingError

_STATE = "state.json"


def batches_of(dataset: Any) -> Iterator[pa.RecordBatch]:
    """The rows of a `datasets.Dataset` or an Arrow table."""
    if isinstance(dataset, pa.Table):
        tables = [dataset]
    elif type(dataset).__name__ == "DatasetDict":
        raise SettingError(f"give one split of the dataset, such as dataset[{next(iter(dataset), 'train')!r}].")
    elif hasattr(dataset, "with_format") and hasattr(dataset, "num_rows"):
        tables = dataset.with_format("arrow").iter(CHUNK_ROWS)
    else:
        raise SettingError(
            f"give a manifest's path, a Hugging Face Dataset or an Arrow table, not {type(dataset).__name__}."
        )
    return (batch for table in tables for batch in table.to_batches(CHUNK_ROWS))


def chunks_of(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    """Rows are numbered from 1, as lines are."""
    done = 0
    for batch in filter(len, batches):
        yield Chunk(list(range(done + 1, done + len(batch) + 1)), batch.to_pydict())
        done += len(batch)


def _recognises(path: Path, first_line: str) -> bool:
    return path.name == _STATE and path.with_name("dataset_info.json").exists()


def _data_files(path: Path) -> list[Path]:
    try:
        files = [path.with_name(entry["filename"]) for entry in json.loads(path.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path}: this does not list a saved dataset's files. Save the dataset again.") from None
    for file in files:
        if not file.is_file():
            raise Error(f"{file}: this part of the dataset is missing. Copy it again.")
    return files


def _batches_in(file: Path) -> Iterator[pa.RecordBatch]:
    try:
        table = pa.ipc.open_stream(pa.memory_map(str(file))).read_all()
    except (OSError, pa.ArrowInvalid) as error:
        raise Error(f"{file}: this part of the dataset is damaged: {error}. Copy it again.") from None
    return batches_of(table)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of(batch for file in _data_files(manifest.path) for batch in _batches_in(file))


FORMAT = Format(_recognises, _read, _data_files, _STATE)
