"""A Kaldi folder: wav.scp with or without segments, or feats.scp, joined by id to the tables beside it."""

import re
from collections.abc import Iterator
from typing import Any

from wavefeed.errors import Error
from wavefeed.faults import error_at
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.storage.paths import AnyPath

_COLUMNS = {"text": "text", "utt2spk": "speaker", "utt2dur": "duration", "utt2lang": "language"}
_OTHER_FILES = ("segments", "reco2dur", "frame_shift", "utt2num_frames")
_USUAL_FRAME_SHIFT = "0.01"
_TO_THE_END = re.compile(r"-1(\.0*)?")  # an end of -1 or -1.00 stands for the end of the recording
_Row = dict[str, Any]
_Rows = Iterator[tuple[int, _Row]]


def _recognises(manifest: Manifest) -> bool:
    name = manifest.path.name
    return name.lower().removesuffix(".gz").endswith(".scp") or name == "segments"


@found_once
def _files(manifest: Manifest) -> dict[str, AnyPath]:
    """The files that go together: `text` with wav.scp, and `train_text.txt` with FunASR's train_wav.scp."""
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
        raise Error(f"{manifest.path}: there is no wav.scp beside it, to say where its recordings are.")
    return files


def _possible_names(prefix: str, kind: str) -> list[str]:
    """The names that a file of this kind may have, the preferred one first."""
    stems = [prefix + kind, kind] if prefix else [kind]
    return [stem + suffix for stem in stems for suffix in ("", ".txt", ".gz")]


def _sources(manifest: Manifest) -> list[AnyPath]:
    return list(_files(manifest).values())


def _read(manifest: Manifest) -> Iterator[Chunk]:
    files = _files(manifest)
    scp = files["scp"]
    has_features = _lists_features(scp.name, manifest.first_line)
    is_segmented = "segments" in files and not has_features  # features are cut already
    if is_segmented:
        rows_file = files["segments"]
        manifest.title = str(rows_file)
        recordings = _table(manifest, scp)
        durations = _table(manifest, files["reco2dur"]) if "reco2dur" in files else {}
        rows = _segments(manifest, rows_file, recordings, durations)
    else:
        rows_file = scp
        rows = _whole_recordings(manifest, scp)
        if not has_features and "reco2dur" in files:
            files.setdefault("utt2dur", files["reco2dur"])
    tables = {kind: _table(manifest, files[kind]) for kind in _COLUMNS if kind in files}
    if has_features and "utt2dur" not in files and "utt2num_frames" in files:
        tables["utt2dur"] = _durations_of_frames(manifest, files)
    yield from chunks_of_rows(_joined(manifest, rows, tables, rows_file))
    unused_texts = tables.get("text")
    if unused_texts:
        rows_name = "segments" if is_segmented else scp.name
        manifest.notes.append(
            f"{files['text']}: {len(unused_texts):,} of its lines, such as {next(iter(unused_texts))!r}, "
            f"have no audio in {rows_name} and are left out."
        )


def _lists_features(scp_name: str, first_line: str) -> bool:
    return scp_name.startswith("feats") or ("feats" in scp_name and ".ark:" in first_line)


def _joined(manifest: Manifest, rows: _Rows, tables: dict[str, dict[str, str]], file: AnyPath) -> _Rows:
    """The rows of `file`, each with its values from `tables`. Those are taken out, so what stays there is unused."""
    seen: set[str] = set()
    for number, row in rows:
        key = row["id"]
        if key in seen:
            cause = "an earlier line has this id. Give each line its own."
            manifest.fault(number, cause, file, row_id=key, kind="duplicate_id")
            continue
        seen.add(key)
        values = {_COLUMNS[kind]: table.pop(key, None) for kind, table in tables.items()}
        if "start" in row:  # utt2dur is rounded, and segments have the last word
            values.pop("duration", None)
        yield number, row | values


def _whole_recordings(manifest: Manifest, scp: AnyPath) -> _Rows:
    for number, line in manifest.lines(scp):
        key, location = _key_and_value(line)
        if location:
            yield number, {"id": key, "audio": location}
        else:
            manifest.fault(number, "no audio follows the id. Each line is an id, a space and a path.", row_id=key)


def _segments(manifest: Manifest, file: AnyPath, recordings: dict[str, str], durations: dict[str, str]) -> _Rows:
    """A row for each line of `segments`: an id, a recording, a start, an end and perhaps a channel."""
    for number, line in manifest.lines(file):
        key, *fields = line.split()
        if len(fields) not in (3, 4):
            manifest.fault(number, "a line is an id, a recording, a start and an end.", row_id=key)
            continue
        recording, start, end = fields[:3]
        location = recordings.get(recording)
        if not location:
            manifest.fault(number, f"wav.scp has no recording {recording!r}. Add it, or remove the line.", row_id=key)
            continue
        if _TO_THE_END.fullmatch(end):
            end = durations.get(recording, "-1")
        row = {"id": key, "audio": location, "recording": recording, "start": start, "end": end}
        if len(fields) == 4:
            row["channel"] = fields[3]
        yield number, row


def _durations_of_frames(manifest: Manifest, files: dict[str, AnyPath]) -> dict[str, str]:
    """The table that utt2dur would hold, from the counts of frames and the seconds between frames."""
    shift = _USUAL_FRAME_SHIFT
    if "frame_shift" in files:
        _, shift = next(manifest.lines(files["frame_shift"]), (1, ""))
    try:
        frame_counts = _table(manifest, files["utt2num_frames"])
        return {key: str(int(count) * float(shift)) for key, count in frame_counts.items()}
    except ValueError:
        raise Error(f"{files['utt2num_frames']}: it, or frame_shift, holds something that is not a number.") from None


def _table(manifest: Manifest, file: AnyPath) -> dict[str, str]:
    """The rest of each line of a file, by the line's first word."""
    table: dict[str, str] = {}
    for number, line in manifest.lines(file):
        key, value = _key_and_value(line)
        if key in table:
            raise error_at(file, number, "an earlier line has this id. Keep one line for it.", row_id=key)
        table[key] = value
    return table


def _key_and_value(line: str) -> tuple[str, str]:
    key, *rest = line.split(maxsplit=1)
    value = rest[0] if rest else ""
    return key, value


FORMAT = Format(_read, _recognises, _sources, names_in_folder=("wav.scp", "feats.scp"))
