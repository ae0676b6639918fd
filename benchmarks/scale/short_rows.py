"""Very many short rows: as manifests of a million each, and as one file of Lhotse's cuts."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.corpus import RATE, lengths

ROWS_A_FILE = 1_000_000
_ROW = '{"id": "u<n>", "audio": "<n>.flac", "duration": <seconds>, "text": "a short text"}\n'
_CUT = (
    '{"id": "u<n>", "start": 0, "duration": <seconds>, "channel": 0, "supervisions": [{"id": "u<n>", "recording_id": '
    '"u<n>", "start": 0, "duration": <seconds>, "text": "a short text"}], "type": "MonoCut"}\n'
)


def durations(rows: int) -> Iterator[np.ndarray]:
    """Those of each file, to the millisecond."""
    seconds = (lengths(ROWS_A_FILE) / RATE).round(3)
    for first in range(0, rows, ROWS_A_FILE):
        yield np.random.default_rng(first).permutation(seconds)[: rows - first]


def manifests(folder: Path, rows: int) -> Path:
    """The pattern that names them all."""
    home = folder / f"{rows}-short"
    home.mkdir(exist_ok=True)
    for number, seconds in enumerate(durations(rows)):
        _once(home / f"{number:04}.jsonl", lambda n=number, durations=seconds: iter([_lines(_ROW, n, durations)]))
    return home / "*.jsonl"


def cuts(folder: Path, rows: int) -> Path:
    """They have no recordings, which spares Lhotse half the parsing, and the disk half the room."""
    return _once(
        folder / f"{rows}-short-cuts.jsonl", lambda: (_lines(_CUT, *part) for part in enumerate(durations(rows)))
    )


def _once(path: Path, parts: Callable[[], Iterator[bytes]]) -> Path:
    if not path.exists():
        with path.with_suffix(".partial").open("wb") as file:
            file.writelines(parts())
        path.with_suffix(".partial").rename(path)
    return path


def _lines(template: str, file: int, seconds: np.ndarray) -> bytes:
    values = {"n": file * ROWS_A_FILE + np.arange(len(seconds)), "seconds": seconds}
    texts = {name: pa.array(column).cast(pa.string()) for name, column in values.items()}
    pieces = [texts.get(piece, piece) for piece in template.replace("<", ">").split(">")]
    lines = pc.binary_join_element_wise(*pieces, "")
    return lines.buffers()[2].to_pybytes()[: pc.sum(pc.binary_length(lines)).as_py()]
