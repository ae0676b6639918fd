"""Indexing one manifest of each format, in a process of its own: `python -m benchmarks.scale.indexing MANIFEST`."""

import csv
import gzip
import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import wavefeed as wf
from benchmarks.scale.gauges import megabytes, timed

Row = dict[str, Any]
_SENTENCE = 'and then, she said, "the rain in the hills had been falling for days" while we waited by the road'
_SEGMENTS_A_ROW = 8  # GigaSpeech's shape is written with so many segments for each row of the others
_SEGMENTS_A_RECORDING = 200


def _rows(count: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for number, seconds in enumerate(np.exp(rng.normal(2, 0.5, count)).round(2).tolist()):
        speaker = f"spk{number // 400:05d}"
        key = f"{speaker}-{number:08d}"
        text = " ".join(_SENTENCE.split()[number % 5 : 12 + number % 9])
        yield {
            "id": key,
            "audio": f"/data/audio/{speaker}/{key}.flac",
            "duration": seconds,
            "text": text,
            "speaker": speaker,
        }


def _write(path: Path, lines: Iterable[str]) -> Path:
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def _kaldi(folder: Path, count: int, *, segmented: bool = False) -> None:
    for name, column in {"wav.scp": "audio", "text": "text", "utt2spk": "speaker", "utt2dur": "duration"}.items():
        _write(folder / name, (f"{row['id']} {row[column]}" for row in _rows(count)))
    if segmented:
        _write(folder / "wav.scp", sorted({f"{row['speaker']} /data/{row['speaker']}.flac" for row in _rows(count)}))
        times = ((row, number % 400 * 30) for number, row in enumerate(_rows(count)))
        _write(
            folder / "segments", (f"{row['id']} {row['speaker']} {at} {at + row['duration']:.2f}" for row, at in times)
        )


def _csv(folder: Path, count: int) -> None:
    with (folder / "metadata.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, next(_rows(1)))
        writer.writeheader()
        writer.writerows(_rows(count))


def _recording(row: Row) -> Row:
    source = {"type": "file", "channels": [0], "source": row["audio"]}
    sizes = {"sampling_rate": 16_000, "num_samples": round(row["duration"] * 16_000), "duration": row["duration"]}
    return {"id": row["id"], "sources": [source], **sizes, "channel_ids": [0]}


def _supervision(row: Row) -> Row:
    times = {"id": row["id"], "recording_id": row["id"], "start": 0.0, "duration": row["duration"], "channel": 0}
    return times | {"text": row["text"], "language": "English", "speaker": row["speaker"]}


def _cut(row: Row) -> Row:
    times = {"id": row["id"], "start": 0, "duration": row["duration"], "channel": 0}
    return times | {"supervisions": [_supervision(row)], "recording": _recording(row), "type": "MonoCut"}


def _lhotse(folder: Path, count: int, **kinds: Any) -> None:
    for name, item_of in kinds.items():
        _write(folder / f"{name}.jsonl.gz", (json.dumps(item_of(row)) for row in _rows(count)))


def _gigaspeech(folder: Path, count: int) -> None:
    def recording(number: int) -> str:
        segments = [
            {"sid": f"POD{number:010d}_S{place:07d}", "speaker": "N/A", "begin_time": place * 5.0}
            | {
                "end_time": place * 5 + row["duration"] % 5,
                "text_raw": "",
                "text_tn": row["text"],
                "subsets": ["{XL}", "{L}"],
            }
            for place, row in enumerate(some)
        ]
        fields = {"aid": f"POD{number:010d}", "path": f"audio/podcast/{number}.opus", "duration": 1001.0}
        return ("," if number else "") + json.dumps(fields | {"segments": segments}, indent=4)

    some = list(_rows(_SEGMENTS_A_RECORDING))
    recordings = map(recording, range(max(1, count * _SEGMENTS_A_ROW // _SEGMENTS_A_RECORDING)))
    _write(folder / "GigaSpeech.json", chain(['{"dataset": "GigaSpeech", "audios": ['], recordings, ["]}"]))


WRITERS = {
    "kaldi": _kaldi,
    "kaldi-segments": partial(_kaldi, segmented=True),
    "csv": _csv,
    "lhotse-cuts": partial(_lhotse, cuts=_cut),
    "lhotse-supervisions": partial(_lhotse, recordings=_recording, supervisions=_supervision),
    "gigaspeech": _gigaspeech,
}


def manifest_of(data: Path, name: str, rows: int) -> Path:
    """A folder that holds the manifest. Its audio is never read."""
    folder = data / f"{rows}-{name}"
    if not folder.exists():
        unfinished = folder.with_suffix(".partial")
        unfinished.mkdir(exist_ok=True)
        WRITERS[name](unfinished, rows)
        unfinished.rename(folder)
    return folder


def index(folder: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    open_corpus = wf.open  # so that the import is not timed
    with timed(figures, "indexing"):
        figures["rows"] = len(open_corpus(folder))
    figures["rows a second"] = figures["rows"] / figures["indexing, s"]
    figures["peak memory with mapped files, MB"] = megabytes("VmHWM")
    return figures


if __name__ == "__main__":
    print(json.dumps(index(Path(sys.argv[1]))))
