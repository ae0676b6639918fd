"""The same rows as a plain manifest and as Lhotse's cuts."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.corpus import RATE, lengths

_WORDS = "the quick brown fox jumps over a lazy dog and " * 12
_CHARACTERS_A_SECOND = 15


def plain(folder: Path, rows: int) -> Path:
    return _written(folder / f"{rows}.jsonl", rows, lambda row: row)


def cuts(folder: Path, rows: int) -> Path:
    return _written(folder / f"{rows}-cuts.jsonl", rows, _cut)


def _cut(row: dict[str, Any]) -> dict[str, Any]:
    key, seconds = row["id"], row["duration"]
    span = {"id": key, "start": 0, "duration": seconds, "channel": 0}
    recording = {"id": key, "sources": [{"type": "file", "channels": [0], "source": row["audio"]}]}
    recording |= {"sampling_rate": RATE, "num_samples": round(seconds * RATE), "duration": seconds, "channel_ids": [0]}
    supervision = span | {"recording_id": key, "text": row["text"], "speaker": row["speaker"]}
    return span | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"}


def _written(path: Path, rows: int, shaped: Callable[[dict[str, Any]], dict[str, Any]]) -> Path:
    if not path.exists():
        with path.with_suffix(".partial").open("w") as file:
            for n, seconds in enumerate((lengths(rows) / RATE).tolist()):
                row = {"id": f"utt{n:09}", "audio": f"clips/{n // 1000}/{n}.flac", "duration": seconds}
                row |= {"text": _WORDS[: int(seconds * _CHARACTERS_A_SECOND)], "speaker": f"s{n // 300}"}
                file.write(json.dumps(shaped(row)) + "\n")
        path.with_suffix(".partial").rename(path)
    return path
