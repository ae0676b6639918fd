"""A Kaldi folder: wav.scp with or without segments, or feats.scp, joined by id to the tables beside it."""

import re
from collections.abc import Iterator
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.storage.paths import AnyPath

_COLUMNS = {"text": "text", "utt2spk": "speaker", "utt2dur": "duration", "utt2lang": "language"}
_Row = dict[str, Any]


def _recognises(manifest: Manifest) -> bool:
    return manifest.path.name.lower().removesuffix(".gz").endswith(".scp") or manifest.path.name == "segments"


@found_once
def _files(manifest: Manifest) -> dict[str, AnyPath]:
    """The files that go together: `text` with wav.scp, and `train_text.txt` with FunASR's train_wav.scp."""
    name = manifest.path.name
    prefix = name.removesuffix(".gz").removesuffix(".scp").removesuffix("wav")
    files: dict[str, AnyPath] = {}
    for kind in (*_COLUMNS, "segments", "reco2dur", "frame_shift", "utt2num_frames"):
        names = dict.fromkeys(own + kind + suffix for own in (prefix, "") for suffix in ("", ".txt", ".gz"))
        if found := manifest.beside(*names):
            files[kind] = found[0]
    if name == "segments" and not manifest.beside("wav.scp"):
        raise Error(f"{manifest.path}: there is no wav.scp beside it, to say where its recordings are.")
    return files | {"scp": manifest.path.with_name("wav.scp") if name == "segments" else manifest.path}


def _read(manifest: Manifest) -> Iterator[Chunk]:
    files = _files(manifest)
    scp, first = files["scp"], manifest.first_line
    features = scp.name.startswith("feats") or ("feats" in scp.name and ".ark:" in first)
    if "segments" in files and not features:  # features are cut already
        manifest.title = str(files["segments"])
        rows = _segments(manifest, files["segments"], _table(manifest, scp), _table(manifest, files.get("reco2dur")))
    else:
        rows = _whole(manifest, scp)
        if not features and "reco2dur" in files:
            files.setdefault("utt2dur", files["reco2dur"])
    tables = {kind: _table(manifest, files[kind]) for kind in _COLUMNS if kind in files}
    if features and "utt2dur" not in files and "utt2num_frames" in files:
        tables["utt2dur"] = _durations_of_frames(manifest, files)
    yield from chunks_of_rows(_joined(manifest, rows, tables, files.get("segments") if manifest.title else scp))
    if texts := tables.get("text"):
        manifest.notes.append(
            f"{files['text']}: {len(texts):,} of its lines, such as {next(iter(texts))!r}, "
            f"have no audio in {'segments' if manifest.title else scp.name} and are left out."
        )


def _joined(
    manifest: Manifest, rows: Iterator[tuple[int, _Row]], tables: dict[str, dict[str, str]], file: AnyPath | None
) -> Iterator[tuple[int, _Row]]:
    seen: set[str] = set()
    for number, row in rows:
        if (key := row["id"]) in seen:
            manifest.fault(number, f"row {key!r}: an earlier line has this id. Give each line its own.", file)
            continue
        seen.add(key)
        found = {_COLUMNS[kind]: table.pop(key, None) for kind, table in tables.items()}
        if "start" in row:  # utt2dur is rounded, and segments have the last word
            found.pop("duration", None)
        yield number, row | found


def _whole(manifest: Manifest, scp: AnyPath) -> Iterator[tuple[int, _Row]]:
    for number, line in manifest.lines(scp):
        key, location = _split(line)
        if location:
            yield number, {"id": key, "audio": location}
        else:
            manifest.fault(number, f"row {key!r}: no audio follows the id. Each line is an id, a space and a path.")


def _segments(
    manifest: Manifest, file: AnyPath, recordings: dict[str, str], lengths: dict[str, str]
) -> Iterator[tuple[int, _Row]]:
    for number, line in manifest.lines(file):
        key, *fields = line.split()
        if len(fields) not in (3, 4):
            manifest.fault(number, f"row {key!r}: a line is an id, a recording, a start and an end.")
        elif not recordings.get(recording := fields[0]):
            manifest.fault(number, f"row {key!r}: wav.scp has no recording {recording!r}. Add it, or remove the line.")
        else:
            row = {"id": key, "audio": recordings[recording], "recording": recording, "start": fields[1]}
            row["end"] = lengths.get(recording, "-1") if re.fullmatch(r"-1(\.0*)?", fields[2]) else fields[2]
            yield number, row | ({"channel": fields[3]} if len(fields) == 4 else {})


def _durations_of_frames(manifest: Manifest, files: dict[str, AnyPath]) -> dict[str, str]:
    shift = next(manifest.lines(files["frame_shift"]), (1, ""))[1] if "frame_shift" in files else "0.01"
    try:
        return {key: str(int(count) * float(shift)) for key, count in _table(manifest, files["utt2num_frames"]).items()}
    except ValueError:
        raise Error(f"{files['utt2num_frames']}: it, or frame_shift, holds something that is not a number.") from None


def _table(manifest: Manifest, file: AnyPath | None) -> dict[str, str]:
    table: dict[str, str] = {}
    for number, line in manifest.lines(file) if file else ():
        key, value = _split(line)
        if key in table:
            raise Error(f"{file}:{number}: row {key!r}: an earlier line has this id. Keep one line for it.")
        table[key] = value
    return table


def _split(line: str) -> tuple[str, str]:
    key, *rest = line.split(maxsplit=1)
    return key, rest[0] if rest else ""


FORMAT = Format(_read, _recognises, lambda manifest: list(_files(manifest).values()), ("wav.scp", "feats.scp"))
