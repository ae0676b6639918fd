"""Other toolkits' manifests, written from exported rows."""

import gzip
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from wavefeed.corpus.side_files import SPEAKERS
from wavefeed.corpus.standalone import json_line
from wavefeed.preparation.work.work import RECORDING, Values
from wavefeed.storage.addresses import protocol_of
from wavefeed.storage.destination import Destination

_OURS = ("id", "audio", "text", "duration", "start", RECORDING)
_SUPERVISION_FIELDS = ("language", "speaker", "gender")
_KALDI_FILES = ("text", "utt2spk", "spk2utt", "utt2dur", "segments", "wav.scp")  # the one that is opened comes last


class Toolkit(NamedTuple):
    write: Callable[[Destination, Iterable[Values]], None]
    files: tuple[str, ...]
    segments: bool = True
    """Whether a row may be a part of a file."""


def _others(row: Values) -> Values:
    return {name: value for name, value in row.items() if name not in _OURS}


def _present(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not None}


def _nemo(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("manifest.json") as file:
        for row in rows:
            own = {"audio_filepath": row["audio"], "duration": row["duration"], "offset": row.get("start")}
            file.write(json_line(_beside(own | {"text": row.get("text"), "id": row["id"]}, row)))


def _funasr(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("data.jsonl") as file:
        for row in rows:
            text = row.get("text", "")
            own = {"key": row["id"], "source": row["audio"], "source_len": round(row["duration"] * 100), "target": text}
            words = len(text.split()) if " " in text else len(text)
            file.write(json_line(_beside(own | {"target_len": words}, row, ("source_len", "target_len"))))


def _beside(own: Values, row: Values, outdated: tuple[str, ...] = ()) -> Values:
    others = {name: value for name, value in _others(row).items() if name not in outdated}
    return _present(own) | {f"original_{name}" if name in own else name: value for name, value in others.items()}


def _lhotse(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("cuts.jsonl.gz") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        for key, row in _with_keys(rows, str):
            facts, custom = row[RECORDING], _others(row)
            recording = {
                "id": row["audio"] if "start" in row else key,
                "sources": [
                    {"type": "url" if protocol_of(row["audio"]) else "file", "channels": [0], "source": row["audio"]}
                ],
                "sampling_rate": facts["rate"],
                "num_samples": facts["samples"],
                "duration": facts["samples"] / facts["rate"],
                "channel_ids": [0],
            }
            span = {"id": key, "start": 0, "duration": row["duration"], "channel": 0}
            fields = {name: str(custom.pop(name)) for name in _SUPERVISION_FIELDS if name in custom}
            supervision = span | {"recording_id": recording["id"], "text": row.get("text"), "custom": custom or None}
            cut = {"start": row.get("start", 0), "supervisions": [_present(supervision | fields)]}
            packed.write(json_line(span | cut | {"recording": recording, "type": "MonoCut"}))


def _kaldi(out: Destination, rows: Iterable[Values]) -> None:
    """Kaldi wants its tables sorted, so they are held in memory. Where any row is a segment, all are."""
    tables = {name: dict[str, str]() for name in _KALDI_FILES}
    recordings, spoken, cut = dict[str, str](), defaultdict[str, list[str]](list), False
    for key, row in _with_keys(rows, _one_word):
        speaker = next((_one_word(str(row[name])) for name in SPEAKERS if row.get(name) not in (None, "")), key)
        tables["utt2spk"][key], tables["utt2dur"][key], tables["wav.scp"][key] = speaker, row["duration"], row["audio"]
        if "text" in row:
            tables["text"][key] = " ".join(row["text"].splitlines())
        start, cut = row.get("start", 0), cut or "start" in row
        tables["segments"][key] = (
            f"{recordings.setdefault(row['audio'], key)} {start:.7f} {start + row['duration']:.7f}"
        )
        spoken[speaker].append(key)
    tables["spk2utt"] = {speaker: " ".join(sorted(keys)) for speaker, keys in spoken.items()}
    if cut:
        tables["wav.scp"] = {key: audio for audio, key in recordings.items()}
    else:
        tables["segments"] = {}
    if (speakers := [speaker for _, speaker in sorted(tables["utt2spk"].items())]) != sorted(speakers):
        warnings.warn(
            "Kaldi's scripts want each id to begin with its speaker, and these do not. Set them with "
            "corpus.with_columns(id=...).",
            stacklevel=2,
        )
    for name, table in tables.items():
        if table:
            out.write(name, "".join(f"{key} {value}\n" for key, value in sorted(table.items())).encode())


def _one_word(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]", lambda space: quote(space[0]), text)


def _with_keys(rows: Iterable[Values], spelt: Callable[[str], str]) -> Iterator[tuple[str, Values]]:
    """These toolkits keep one row for each id, so a repeated id gets a number."""
    seen = Counter[str]()
    for row in rows:
        key = spelt(row["id"])
        while seen[key]:
            seen[key] += 1
            key = f"{key}-{seen[key]}"
        seen[key] += 1
        yield key, row
    if repeats := seen.total() - len(seen):
        warnings.warn(f"Repeated ids, which were given a number: {repeats:,}.", stacklevel=2)


TOOLKITS = {
    "nemo": Toolkit(_nemo, ("manifest.json",)),
    "funasr": Toolkit(_funasr, ("data.jsonl",), segments=False),
    "kaldi": Toolkit(_kaldi, _KALDI_FILES),
    "lhotse": Toolkit(_lhotse, ("cuts.jsonl.gz",)),
}
