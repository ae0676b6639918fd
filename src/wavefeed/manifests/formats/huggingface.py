"""A Hugging Face dataset that `save_to_disk` wrote. Embedded audio is read in place, from the Arrow files."""

import json
from collections.abc import Iterator
from functools import partial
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
from wavefeed.storage.paths import AnyPath

_STATE = "state.json"
_SPLITS = "dataset_dict.json"


def _recognises(manifest: Manifest) -> bool:
    if manifest.path.name == _STATE:
        return bool(manifest.beside("dataset_info.json"))
    return manifest.path.name == _SPLITS


def _data_files(manifest: Manifest) -> list[Path]:
    """Return the Arrow files that were given, or else those that state.json lists."""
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
        state = json.loads(path.read_bytes())
        files = [path.with_name(entry["filename"]) for entry in state["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path}: this does not list a saved dataset's files. Save the dataset again.") from None
    for file in files:
        if not file.is_file():
            raise Error(f"{file}: this part of the dataset is missing. Copy it again.")
    return files


def mapped_table(file: Path) -> tuple[pa.Table, pa.Buffer]:
    """Memory-map an Arrow file. Return its rows, and the buffer that they point into."""
    try:
        with pa.memory_map(str(file)) as mapping:
            whole = mapping.read_buffer()
        reader = pa.ipc.open_file(whole) if whole[:6] == b"ARROW1" else pa.ipc.open_stream(whole)
        return reader.read_all(), whole
    except (OSError, pa.ArrowInvalid) as error:
        raise Error(f"{file}: this part of the dataset is damaged: {error}. Copy it again.") from None


def batches_in(file: Path) -> Iterator[pa.RecordBatch]:
    """Return the file's rows in batches, with a location in place of each embedded value."""
    table, whole = mapped_table(file)
    locate = partial(_locations_in, file, whole)
    batches = [with_locations(batch, locate) for batch in table.to_batches() if len(batch)]
    if not batches:
        return iter(())
    combined: list[pa.RecordBatch] = pa.Table.from_batches(batches).combine_chunks().to_batches(CHUNK_ROWS)
    return iter(combined)


def _locations_in(file: Path, whole: pa.Buffer, name: str, data: pa.Array) -> list[str | None]:
    """Return the location of each value of the binary column `data`, in the file that is mapped as `whole`.

    Arrow stores the values end to end in one buffer, and their bounds in another. The values of an uncompressed file
    are not copied, so their address in memory gives their offset in the file.
    """
    _, offsets, values = data.buffers()
    offset_type = "<i8" if data.type == pa.large_binary() else "<i4"
    bounds = np.frombuffer(offsets, offset_type, count=data.offset + len(data) + 1)[data.offset :]
    values_start = values.address - whole.address if values and values.size else 0
    if not 0 <= values_start < whole.size:
        raise Error(f"{file}: its {name!r} is compressed, so it cannot be read in place. Save it uncompressed.")
    path = str(file.absolute())
    spans = zip(data.is_valid().to_pylist(), pairwise(bounds.tolist()), strict=True)
    return [bytes_in(path, values_start + start, stop - start) if present else None for present, (start, stop) in spans]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    batches = (batch for file in _data_files(manifest) for batch in batches_in(file))
    return chunks_of(manifest, batches, in_shards=True)


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [manifest.path, *_data_files(manifest)]


FORMAT = Format(_read, _recognises, _sources, names_in_folder=(_STATE, _SPLITS), suffixes=(".arrow",))
