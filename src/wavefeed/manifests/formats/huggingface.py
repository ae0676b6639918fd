"""A Hugging Face dataset that `save_to_disk` wrote. Embedded audio is read where it lies, in its Arrow files."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.chunk import CHUNK_ROWS, Chunk
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.arrow import chunks_of, with_locations
from wavefeed.storage.addresses import bytes_in

_STATE, _SPLITS = "state.json", "dataset_dict.json"


def _recognises(manifest: Manifest) -> bool:
    return manifest.path.name == _SPLITS or (
        manifest.path.name == _STATE and bool(manifest.beside("dataset_info.json"))
    )


def _data_files(manifest: Manifest) -> list[Path]:
    path = manifest.path
    if not isinstance(path, Path):
        raise SettingError(f"{path}: a saved dataset must be on a local disk. Copy it there, or use its Parquet files.")
    if manifest.parts:
        return [Path(str(part)) for part in manifest.parts]
    if path.name == _SPLITS:
        raise SettingError(
            f"{path.parent}: this dataset has splits. Give the folder of one, such as {path.parent}/train."
        )
    try:
        files = [path.with_name(entry["filename"]) for entry in json.loads(path.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path}: this does not list a saved dataset's files. Save the dataset again.") from None
    for file in files:
        if not file.is_file():
            raise Error(f"{file}: this part of the dataset is missing. Copy it again.")
    return files


def mapped_table(file: Path) -> tuple[pa.Table, pa.Buffer]:
    """The file's rows, and its bytes, which they point into."""
    try:
        with pa.memory_map(str(file)) as mapping:
            whole = mapping.read_buffer()
        return (pa.ipc.open_file if whole[:6] == b"ARROW1" else pa.ipc.open_stream)(whole).read_all(), whole
    except (OSError, pa.ArrowInvalid) as error:
        raise Error(f"{file}: this part of the dataset is damaged: {error}. Copy it again.") from None


def batches_in(file: Path) -> Iterator[pa.RecordBatch]:
    table, whole = mapped_table(file)

    def locate(name: str, data: pa.Array) -> list[str | None]:
        offsets, values = data.buffers()[1:]
        bounds = np.frombuffer(offsets, "<i8" if data.type == pa.large_binary() else "<i4", data.offset + len(data) + 1)
        base = values.address - whole.address if values and values.size else 0
        if not 0 <= base < whole.size:
            raise Error(f"{file}: its {name!r} is compressed, so it cannot be read in place. Save it uncompressed.")
        spans = zip(data.is_valid().to_pylist(), pairwise(bounds[data.offset :].tolist()), strict=True)
        return [
            bytes_in(str(file.absolute()), base + start, stop - start) if there else None
            for there, (start, stop) in spans
        ]

    located = [with_locations(batch, locate) for batch in table.to_batches() if len(batch)]
    return iter(pa.Table.from_batches(located).combine_chunks().to_batches(CHUNK_ROWS) if located else ())


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of(manifest, (batch for file in _data_files(manifest) for batch in batches_in(file)), in_shards=True)


FORMAT = Format(
    _read, _recognises, lambda manifest: [manifest.path, *_data_files(manifest)], (_STATE, _SPLITS), (".arrow",)
)
