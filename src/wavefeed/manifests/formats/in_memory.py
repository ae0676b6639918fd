"""Rows that are given as an object: a Hugging Face dataset, an Arrow table, a pandas frame, or dicts."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.chunk import CHUNK_ROWS, NAME, Chunk, chunks_of_rows
from wavefeed.manifests.formats import huggingface
from wavefeed.manifests.json_values import plain
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.arrow import chunks_of, is_embedded, with_locations
from wavefeed.storage.cache import cache_folder, locked, replacing
from wavefeed.storage.paths import version_of

_CHECKED_ROWS = 32


def read(given: Any) -> tuple[str, Callable[[Manifest], Iterator[Chunk]]]:
    """A hash of the rows, and a function that gives them."""
    digest = hashlib.sha256()
    if type(given).__name__ == "IterableDataset":
        raise SettingError("give a Dataset, not IterableDataset. To stream one, open the URLs of its Parquet files.")
    if isinstance(given, pa.Table) or hasattr(given, "num_rows"):
        batches = _in_place(given) or [with_locations(batch, _stored) for batch in batches_of(given)]
        for batch in batches:
            digest.update(batch.schema.serialize())
            digest.update(batch.serialize())
        digest.update(
            ascii([version_of(Path(file["filename"])) for file in getattr(given, "cache_files", ())]).encode()
        )
        return digest.hexdigest(), lambda manifest: chunks_of(manifest, batches, in_shards=True)
    rows = [_plain_row(number, row) for number, row in enumerate(_rows_of(given), 1)]
    try:
        digest.update(json.dumps(rows, default=plain).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"the rows cannot be indexed: {error}.") from None
    return digest.hexdigest(), lambda manifest: chunks_of_rows(enumerate(rows, 1))


def batches_of(dataset: Any) -> Iterator[pa.RecordBatch]:
    """The rows of a `datasets.Dataset` or an Arrow table."""
    if isinstance(dataset, pa.Table):
        tables = [dataset]
    elif type(dataset).__name__ == "DatasetDict":
        raise SettingError(f"give one split of the dataset, such as dataset[{next(iter(dataset), 'train')!r}].")
    elif hasattr(dataset, "with_format") and hasattr(dataset, "num_rows"):
        tables = dataset.with_format("arrow").iter(CHUNK_ROWS)
    else:
        raise SettingError(f"give a path, a Hugging Face Dataset, a table or rows, not {type(dataset).__name__}.")
    return (batch for table in tables for batch in table.to_batches(CHUNK_ROWS))


def _in_place(dataset: Any) -> list[pa.RecordBatch] | None:
    """The rows of a dataset whose embedded audio is just that of its own Arrow files, so that it need not be copied."""
    data = getattr(dataset, "data", None)
    blocks = [block for row in getattr(data, "blocks", [[data]]) for block in row]
    mapped = [block for block in blocks if type(block).__name__ == "MemoryMappedTable"]
    if not mapped or not (names := [field.name for field in data.schema if is_embedded(field.type)]):  # type: ignore[union-attr]
        return None
    if any(name in block.column_names for block in blocks for name in names if all(block is not own for own in mapped)):
        return None
    table, files = data.table, [Path(block.path) for block in mapped]  # type: ignore[union-attr]
    originals = [huggingface.mapped_table(file)[0] for file in files]
    if sum(map(len, originals)) != len(table) or any(set(names) - set(own.column_names) for own in originals):
        return None
    stored = pa.concat_tables([own.select(names) for own in originals], promote_options="default")
    for row in range(0, len(table), max(1, len(table) // _CHECKED_ROWS)):  # a cast or a renaming changes all rows
        if stored.slice(row, 1).to_pylist() != table.select(names).slice(row, 1).to_pylist():
            return None
    located = pa.Table.from_batches(
        [
            batch.select([n for n in batch.schema.names if n in (*names, NAME)])
            for file in files
            for batch in huggingface.batches_in(file)
        ]
    )
    table = pa.table(
        dict(zip(table.column_names, table.columns, strict=True))
        | dict(zip(located.column_names, located.columns, strict=True))
    )
    table = table if dataset._indices is None else table.take(dataset._indices.column(0))
    return list(table.combine_chunks().to_batches(CHUNK_ROWS))


def _rows_of(given: Any) -> Iterable[Any]:
    if hasattr(given, "iloc"):
        return given.astype(object).where(given.notna(), None).to_dict("records")  # type: ignore[no-any-return]
    if isinstance(given, Mapping):
        lengths = {len(values) if isinstance(values, list | tuple | np.ndarray) else None for values in given.values()}
        if len(lengths) != 1 or None in lengths:
            raise SettingError("give a dict as columns of equal length, such as {'audio': [...], 'text': [...]}.")
        return (dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True))
    if not isinstance(given, Iterable) or isinstance(given, bytes | io.IOBase):
        raise SettingError(f"give a path, a Hugging Face Dataset, a table or rows, not {type(given).__name__}.")
    return given


def _plain_row(number: int, row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise SettingError(f"row {number} is {type(row).__name__}. Give a list of dicts, or a list of paths.")
    return {str(name): _plain_value(value) for name, value in row.items()}


def _plain_value(value: Any) -> Any:
    """Audio that is held in memory is written to the cache, where workers can read it."""
    if isinstance(value, Mapping) and value.keys() >= {"array", "sampling_rate"}:
        samples, wav = np.asarray(value["array"]), io.BytesIO()
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise Error(f"an array of samples must be one-dimensional floats, not {samples.dtype} {samples.shape}.")
        with soundfile.SoundFile(
            wav, "w", int(value["sampling_rate"]), 1, "FLOAT", format="AU"
        ) as file:  # WAV would hold the time
            file.write(samples.astype(np.float32))
        value = wav.getvalue()
    elif isinstance(value, Mapping) and "bytes" in value and value.keys() <= {"bytes", "path"}:
        value = value["bytes"] or value.get("path")
    if isinstance(value, bytes):
        return _file_of(value)
    return (
        os.fspath(value) if isinstance(value, os.PathLike) else value.item() if isinstance(value, np.generic) else value
    )


def _stored(name: str, data: pa.Array) -> list[str | None]:
    return [_file_of(value.as_py()) if value.is_valid else None for value in data]


def _file_of(data: bytes) -> str:
    name = hashlib.sha256(data).hexdigest()[:32]
    path = cache_folder() / "embedded" / name[:2] / name
    if not path.exists():
        with locked(path.with_name("lock")), replacing(path) as file:
            file.write(data)
    return str(path)
