"""One cut of a corpus of many segments, in a process of its own: `python -m benchmarks.scale.cutting CUT MANIFEST`."""

import json
import sys
from pathlib import Path

import numpy as np

import wavefeed as wf
from benchmarks.scale.gauges import megabytes, timed

CUTS = {
    "windows": lambda corpus: corpus.windows(30, apart="speaker", no_speech=0.1),
    "segments": lambda corpus: corpus.segments(),
    "chunks": lambda corpus: corpus.chunks(5, random=True),
    "balanced": lambda corpus: _balanced(corpus).windows(30),
    "open": lambda corpus: corpus,
}
_SEGMENTS_A_RECORDING = 500
_SPEAKERS = 10_000
_TEXT = "and these are the sixty or so characters of one spoken segment"


def _balanced(corpus: wf.Corpus) -> wf.Corpus:
    rows = len(corpus)
    return corpus.with_columns(voice=lambda row: row.index * _SPEAKERS // rows).balance("voice")


def manifest_of(folder: Path, segments: int, *, nested: bool) -> Path:
    """Recordings that list their segments, or else a row for each segment. The audio is never read."""
    path = folder / f"{segments}-{'nested' if nested else 'flat'}.jsonl"
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        for number in range(segments // _SEGMENTS_A_RECORDING):
            times = np.cumsum(rng.uniform([0, 1], [2.5, 9], (_SEGMENTS_A_RECORDING, 2))).round(2).reshape(-1, 2)
            speakers = np.cumsum(rng.random(_SEGMENTS_A_RECORDING) < 0.1) % 3
            audio = {"audio": f"audio/{number}.opus"}
            segments = [
                {"start": start, "end": end, "text": _TEXT, "speaker": f"{number}-{speaker}"}
                for (start, end), speaker in zip(times.tolist(), speakers.tolist(), strict=True)
            ]
            if nested:
                rows = [audio | {"duration": segments[-1]["end"] + 5, "segments": segments}]
            else:
                rows = [{"id": f"{number}-{place}"} | audio | segment for place, segment in enumerate(segments)]
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return partial.rename(path)


def cut(name: str, manifest: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    with timed(figures, "opening"):
        corpus = wf.open(manifest)
    with timed(figures, "cutting"):
        figures["rows"] = len(CUTS[name](corpus))
    figures["peak memory with mapped files, MB"] = megabytes("VmHWM")
    return figures


if __name__ == "__main__":
    print(json.dumps(cut(sys.argv[1], Path(sys.argv[2]))))
