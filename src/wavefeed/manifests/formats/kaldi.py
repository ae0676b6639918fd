"""A Kaldi folder: wav.scp with or without segments, or feats.scp, joined by id to the other tables in the folder."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.manifests.chunk import CHUNK_ROWS, Chunk
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.keyed_lines import KeyedLines, positions_in
from wavefeed.storage.paths import AnyPath

_COLUMNS = {"text": "text", "utt2spk": "speaker", "utt2dur": "duration", "utt2lang": "language"}
_OTHER_FILES = ("segments", "reco2dur", "frame_shift", "utt2num_frames")
_DEFAULT_FRAME_SHIFT = "0.01"
_TO_THE_END = r"^-1(\.0*)?$"  # an end of -1 or -1.00 stands for the end of the recording
_OVERSHOOT_SECONDS = 0.5  # as Kaldi's extract-segments allows


class _JoinedColumn:
    """One file's value for each of the `wanted` keys. All keys are looked up at once, and values are read by slice."""

    def __init__(self, lines: KeyedLines, wanted: pa.ChunkedArray) -> None:
        has_same_keys = lines.keys.equals(wanted)
        positions = np.arange(len(wanted)) if has_same_keys else positions_in(lines.keys, wanted)
        self.is_found = positions >= 0
        self._positions = pa.array(positions.astype(np.int32), mask=~self.is_found)
        self._values = lines.values if has_same_keys else lines.values.cast(pa.large_string()).combine_chunks()
        self._has_same_keys = has_same_keys
        self.is_undecodable = self.is_found & np.append(np.asarray(lines.values.is_null()), False)[positions]
        unused = np.ones(len(lines.keys), bool)
        unused[positions[self.is_found]] = False
        self.unused = int(unused.sum())
        self.first_unused = lines.keys[int(unused.argmax())].as_py() if self.unused else None

    @classmethod
    def of(cls, manifest: Manifest, file: AnyPath, wanted: pa.ChunkedArray) -> "_JoinedColumn":
        lines = KeyedLines.of(manifest, file)
        lines.check_unique_keys(file)
        return cls(lines, wanted)

    def __getitem__(self, rows: slice) -> pa.Array:
        if self._has_same_keys:
            return pa.concat_arrays(self._values[rows].chunks)
        return self._values.take(self._positions[rows]).cast(pa.string())


def _recognises(manifest: Manifest) -> bool:
    name = manifest.path.name
    return name.lower().removesuffix(".gz").endswith(".scp") or name == "segments"


@cached_per_manifest
def _files(manifest: Manifest) -> dict[str, AnyPath]:
    """Return the files that belong together: `text` with wav.scp, and `train_text.txt` with FunASR's train_wav.scp."""
    name = manifest.path.name
    prefix = name.removesuffix(".gz").removesuffix(".scp").removesuffix("wav")
    files: dict[str, AnyPath] = {}
    for kind in (*_COLUMNS, *_OTHER_FILES):
        found = manifest.beside(*_possible_names(prefix, kind))
        if found:
            files[kind] = found[0]
    if name != "segments":
        files["scp"] = manifest.path
    elif manifest.beside("wav.scp"):
        files["scp"] = manifest.path.with_name("wav.scp")
    else:
        raise Error(f"{manifest.path}: its folder has no wav.scp to say where the recordings are. Add that file.")
    return files


def _possible_names(prefix: str, kind: str) -> list[str]:
    """Return the names that a file of this kind may have, the preferred one first."""
    stems = [prefix + kind, kind] if prefix else [kind]
    return [stem + suffix for stem in stems for suffix in ("", ".txt", ".gz")]


def _sources(manifest: Manifest) -> list[AnyPath]:
    return list(_files(manifest).values())


def _read(manifest: Manifest) -> Iterator[Chunk]:
    files = _files(manifest)
    has_features = _lists_features(files["scp"].name, manifest.first_line)
    is_segmented = "segments" in files and not has_features  # features are already segmented
    file = files["segments" if is_segmented else "scp"]
    lines = KeyedLines.of(manifest, file)
    rows = _Segments(manifest, files, lines) if is_segmented else _Recordings(lines)
    if not is_segmented and not has_features and "reco2dur" in files:
        files.setdefault("utt2dur", files["reco2dur"])
    kinds = [
        kind for kind in _COLUMNS if kind in files and not (is_segmented and kind == "utt2dur")
    ]  # utt2dur is rounded
    tables = {_COLUMNS[kind]: _JoinedColumn.of(manifest, files[kind], lines.keys) for kind in kinds}
    if has_features and "utt2dur" not in files and "utt2num_frames" in files:
        tables["duration"] = _JoinedColumn(_durations_of_frames(manifest, files), lines.keys)

    is_bad = np.asarray(lines.values.is_null()) | _report_bad_lines(manifest, file, lines, rows)
    for table in tables.values():
        is_bad |= table.is_undecodable
    for first in range(0, len(is_bad), CHUNK_ROWS):
        part = slice(first, first + CHUNK_ROWS)
        columns = {"id": pa.concat_arrays(lines.keys[part].chunks)} | rows.columns(part)
        chunk = Chunk(lines.numbers[part].tolist(), columns | {name: table[part] for name, table in tables.items()})
        yield manifest.without_rows(chunk, np.flatnonzero(is_bad[part]).tolist())
    if (texts := tables.get("text")) and texts.unused:
        is_shared = files["text"].name.startswith("text") and "_wav.scp" in file.name  # by train_wav.scp and others
        drop = manifest.note_dropped if is_shared else manifest.drop_or_raise
        drop(f"lines of {files['text'].name} without audio in {file.name}", [str(texts.first_unused)], texts.unused)


def _lists_features(scp_name: str, first_line: str) -> bool:
    return scp_name.startswith("feats") or ("feats" in scp_name and ".ark:" in first_line)


class _Recordings:
    """The rows of an scp file."""

    def __init__(self, lines: KeyedLines) -> None:
        self._locations = lines.values

    def bad_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the position and the error message of each bad line."""
        for position in pc.indices_nonzero(pc.equal(self._locations, "")).to_pylist():
            yield position, "no audio follows the id. Each line must have an id, a space and a path."

    def columns(self, rows: slice) -> dict[str, pa.Array]:
        return {"audio": pa.concat_arrays(self._locations[rows].chunks)}


class _Segments:
    """The rows of `segments`. Each line has an id, a recording, a start, an end and an optional channel."""

    def __init__(self, manifest: Manifest, files: dict[str, AnyPath], lines: KeyedLines) -> None:
        manifest.title = str(files["segments"])
        manifest.overshoot_seconds = _OVERSHOOT_SECONDS
        self._values = lines.values
        names = []
        counts = []
        for values in lines.values.chunks:
            fields = pc.utf8_split_whitespace(values)
            names.append(pc.list_element(fields, 0))
            counts.append(pc.list_value_length(fields))
        self._names = pa.chunked_array(names, pa.string())
        self._counts = np.asarray(pa.chunked_array(counts, pa.int32()).fill_null(3))
        recordings = KeyedLines.of(manifest, files["scp"])
        recordings.check_unique_keys(files["scp"])
        has_audio = pc.not_equal(recordings.values, "")
        listed = recordings._replace(keys=recordings.keys.filter(has_audio), values=recordings.values.filter(has_audio))
        self._locations = _JoinedColumn(listed, self._names)
        self._durations = _JoinedColumn.of(manifest, files["reco2dur"], self._names) if "reco2dur" in files else None

    def bad_lines(self) -> Iterator[tuple[int, str]]:
        is_whole = np.isin(self._counts, (3, 4))
        for position in np.flatnonzero(~is_whole | ~self._locations.is_found).tolist():
            name = self._names[position].as_py()
            if not is_whole[position]:
                yield position, "a line must have an id, a recording, a start, an end and an optional channel."
            elif name is not None:
                yield position, f"wav.scp has no recording {name!r}. Add it, or remove the line."

    def columns(self, rows: slice) -> dict[str, pa.Array]:
        fields = pc.utf8_split_whitespace(pa.concat_arrays(self._values[rows].chunks))
        padded = pc.list_slice(fields, 0, 4, return_fixed_size_list=True)
        recording, start, end, channel = (pc.list_element(padded, position) for position in range(4))
        if self._durations:
            end = pc.if_else(pc.match_substring_regex(end, _TO_THE_END), self._durations[rows].fill_null("-1"), end)
        columns = {"audio": self._locations[rows], "recording": recording, "start": start, "end": end}
        return columns | ({"channel": channel} if channel.null_count < len(channel) else {})


def _report_bad_lines(
    manifest: Manifest, file: AnyPath, lines: KeyedLines, rows: _Recordings | _Segments
) -> NDArray[np.bool_]:
    """Report the lines of `file` that are bad or repeat an id, and return a mask of those lines."""
    repeats = dict.fromkeys(lines.repeats().tolist(), "an earlier line has this id. Give each line a unique id.")
    causes = dict(rows.bad_lines())
    is_bad = np.zeros(len(lines.keys), bool)
    for position, cause in sorted((repeats | causes).items()):
        kind = None if position in causes else "duplicate_id"
        manifest.report_bad_row(
            int(lines.numbers[position]), cause, file, row_id=lines.keys[position].as_py(), kind=kind
        )
        is_bad[position] = True
    return is_bad


def _durations_of_frames(manifest: Manifest, files: dict[str, AnyPath]) -> KeyedLines:
    """Return what utt2dur would hold, computed from the frame counts and the frame shift."""
    shift = _DEFAULT_FRAME_SHIFT
    if "frame_shift" in files:
        _, shift = next(manifest.lines(files["frame_shift"]), (1, ""))
    counts = KeyedLines.of(manifest, files["utt2num_frames"])
    counts.check_unique_keys(files["utt2num_frames"])
    with suppress(ValueError):
        return counts._replace(values=pc.multiply(counts.values.cast(pa.int64()), float(shift)).cast(pa.string()))
    raise Error(f"{files['utt2num_frames']}: this file or frame_shift holds a value that is not a number. Correct it.")


FORMAT = Format(_read, _recognises, _sources, names_in_folder=("wav.scp", "feats.scp"))
