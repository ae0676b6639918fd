"""Rows that are given as an object: a Hugging Face dataset, an Arrow table, a pandas frame, dicts, or cuts."""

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
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError, is_list
from wavefeed.manifests.chunk import CHUNK_ROWS, NAME, Chunk, chunks_of_rows, in_chunks
from wavefeed.manifests.formats import huggingface
from wavefeed.manifests.json_values import json_default
from wavefeed.manifests.lhotse import cut_set
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.arrow import chunks_of, is_embedded, with_locations
from wavefeed.storage.embedded import store_in_cache
from wavefeed.storage.paths import version_of

_CHECKED_ROWS = 32


def read(given: Any) -> tuple[str, Callable[[Manifest], Iterator[Chunk]]]:
    """Return a hash of the rows, and a function that yields them as chunks."""
    if type(given).__name__ == "IterableDataset":
        raise SettingError("give a Dataset, not IterableDataset. To stream one, open the URLs of its Parquet files.")
    if is_arrow(given):
        batches = _in_place(given) or [with_locations(batch, _stored) for batch in batches_of(given)]
        return _digest_of_batches(batches, given), lambda manifest: chunks_of(manifest, batches, in_shards=True)
    items = list(_rows_of(given))
    if items and cut_set.is_cut(items[0]):
        cuts = list(map(cut_set.as_item, items))
        return digest_of_rows(cuts), lambda manifest: cut_set.chunks_of(manifest, cuts)
    rows = [indexable_row(number, row) for number, row in enumerate(items, 1)]
    return digest_of_rows(rows), lambda manifest: chunks_of_rows(enumerate(rows, 1))


def is_arrow(given: Any) -> bool:
    """Return whether `given` is an Arrow table, or a Hugging Face dataset, which wraps one."""
    return isinstance(given, pa.Table) or hasattr(given, "num_rows")


def digest_of_rows(rows: Iterable[dict[str, Any]]) -> str:
    """Return a hash of all values of rows from `indexable_row`."""
    digest = hashlib.sha256()
    for _, block in in_chunks(enumerate(rows)):
        try:
            digest.update(json.dumps(block, default=json_default).encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise Error(f"the rows cannot be indexed: {error}. Use only values that can be written as JSON.") from None
    return digest.hexdigest()


def _digest_of_batches(batches: list[pa.RecordBatch], dataset: Any) -> str:
    digest = hashlib.sha256()
    for batch in batches:
        digest.update(batch.schema.serialize())
        digest.update(batch.serialize())
    versions = [version_of(Path(file["filename"])) for file in getattr(dataset, "cache_files", ())]
    digest.update(ascii(versions).encode())
    return digest.hexdigest()


def batches_of(dataset: Any) -> Iterator[pa.RecordBatch]:
    """Return the rows of a `datasets.Dataset` or an Arrow table, in batches."""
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
    """Return a dataset's rows with locations in its Arrow files, so that embedded audio need not be copied.

    Return None unless the dataset embeds exactly the audio that those files hold.
    """
    data: Any = getattr(dataset, "data", None)
    blocks = [block for row in getattr(data, "blocks", [[data]]) for block in row]
    mapped = [block for block in blocks if type(block).__name__ == "MemoryMappedTable"]
    if not mapped:
        return None
    embedded = [field.name for field in data.schema if is_embedded(field.type)]
    in_memory = [block for block in blocks if type(block).__name__ != "MemoryMappedTable"]
    if not embedded or any(name in block.column_names for block in in_memory for name in embedded):
        return None
    files = [Path(block.path) for block in mapped]
    if not _is_as_stored(data.table, embedded, files):
        return None

    batches = (batch for file in files for batch in huggingface.batches_in(file))
    located = pa.Table.from_batches(
        [batch.select([name for name in batch.schema.names if name in (*embedded, NAME)]) for batch in batches]
    )
    table = pa.table(_columns(data.table) | _columns(located))
    if dataset._indices is not None:
        table = table.take(dataset._indices.column(0))
    return list(table.combine_chunks().to_batches(CHUNK_ROWS))


def _is_as_stored(table: pa.Table, names: list[str], files: list[Path]) -> bool:
    """Return whether these columns of `table` equal those in `files`.

    A cast or a renaming changes all rows, so only a few rows are compared.
    """
    originals = [huggingface.mapped_table(file)[0] for file in files]
    if sum(map(len, originals)) != len(table) or any(set(names) - set(original.column_names) for original in originals):
        return False
    stored = pa.concat_tables([original.select(names) for original in originals], promote_options="default")
    present = table.select(names)
    rows = range(0, len(table), max(1, len(table) // _CHECKED_ROWS))
    return all(stored.slice(row, 1).to_pylist() == present.slice(row, 1).to_pylist() for row in rows)


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _rows_of(given: Any) -> Iterable[Any]:
    if hasattr(given, "iloc"):
        return given.astype(object).where(given.notna(), None).to_dict("records")  # type: ignore[no-any-return]
    if isinstance(given, Mapping):
        lengths = {
            len(values) if is_list(values) or isinstance(values, np.ndarray) else None for values in given.values()
        }
        if len(lengths) != 1 or None in lengths:
            raise SettingError("give a dict as columns of equal length, such as {'audio': [...], 'text': [...]}.")
        return (dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True))
    if not isinstance(given, Iterable) or isinstance(given, bytes | io.IOBase):
        raise SettingError(f"give a path, a Hugging Face Dataset, a table or rows, not {type(given).__name__}.")
    return given


def indexable_row(number: int, row: Any) -> dict[str, Any]:
    """Return a row with values that can be indexed. `number` counts from 1, and is for messages."""
    if not isinstance(row, Mapping):
        raise SettingError(f"row {number} is {type(row).__name__}. Give a list of dicts, or a list of paths.")
    return {str(name): _indexable_value(value) for name, value in row.items()}


def _indexable_value(value: Any) -> Any:
    """Return a value that can be indexed. Audio in memory is written to the cache, where workers can read it."""
    if isinstance(value, Mapping) and value.keys() >= {"array", "sampling_rate"}:
        value = _audio_file(np.asarray(value["array"]), int(value["sampling_rate"]))
    elif isinstance(value, Mapping) and "bytes" in value and value.keys() <= {"bytes", "path"}:
        value = value["bytes"] or value.get("path")
    if isinstance(value, bytes):
        return store_in_cache(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _audio_file(samples: NDArray[Any], rate: int) -> bytes:
    """Return the samples as an AU file. A float WAV file would hold a timestamp, and so differ from run to run."""
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise Error(f"an array of samples must be one-dimensional floats, not {samples.dtype} {samples.shape}.")
    data = io.BytesIO()
    with soundfile.SoundFile(data, "w", rate, 1, "FLOAT", format="AU") as file:
        file.write(samples.astype(np.float32))
    return data.getvalue()


def _stored(name: str, data: pa.Array) -> list[str | None]:
    return [store_in_cache(value.as_py()) if value.is_valid else None for value in data]
