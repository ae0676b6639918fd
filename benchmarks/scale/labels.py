"""`prepare` with a trivial function, and `without`, on many rows. Prints time and memory as JSON."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import wavefeed as wf
from benchmarks.corpus import RATE, lengths
from benchmarks.scale.gauges import watched

TEST_ROWS = 10_000
_WORDS = 20  # in a text
_VOCABULARY = 200_000
_BLOCK_ROWS = 1 << 18


def manifests_of(folder: Path, rows: int) -> tuple[Path, Path]:
    """Write a training set and a test set. Only the test set's files exist, and its first 100 texts are in both."""
    train, test = folder / f"{rows}-labels.csv", folder / "labels-test/test.csv"
    if not test.exists():
        test.parent.mkdir(exist_ok=True)
        for number, samples in enumerate(lengths(TEST_ROWS).tolist()):
            with test.with_name(f"{number}.wav").open("wb") as file:
                sizes = (36 + 2 * samples, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", 2 * samples)
                file.write(struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", *sizes))
                file.truncate(44 + 2 * samples)
        _write(test, TEST_ROWS, seed=1)
    if not train.exists():
        _write(train, rows, seed=2)
    return train, test


def _write(path: Path, rows: int, seed: int) -> None:
    words = pa.array([np.base_repr(36**2 + number, 36).lower() for number in range(_VOCABULARY)])
    seconds, rng = lengths(rows) / RATE, np.random.default_rng(seed)
    schema = pa.schema({"audio": pa.string(), "duration": pa.float64(), "text": pa.string()})
    with pyarrow.csv.CSVWriter(path.with_suffix(".partial"), schema) as writer:
        for first in range(0, rows, _BLOCK_ROWS):
            numbers = np.arange(first, min(first + _BLOCK_ROWS, rows))
            draws = rng.random((len(numbers), _WORDS))
            draws[numbers < 100] = np.random.default_rng(0).random((100, _WORDS))[numbers[numbers < 100]]
            chosen = words.take((_VOCABULARY ** draws.ravel()).astype(int) - 1)  # by Zipf's law
            texts = pc.binary_join(pa.ListArray.from_arrays(_WORDS * np.arange(len(numbers) + 1), chosen), " ")
            audio = pc.binary_join_element_wise(pa.array(numbers).cast(pa.string()), "wav", ".")
            writer.write(pa.table([audio, seconds[numbers], texts], schema))
    path.with_suffix(".partial").rename(path)


class Texts(wf.Task):
    def example(self, row: wf.Row, rng: np.random.Generator) -> str:
        return row.text()

    def collate(self, examples: list[Any]) -> dict[str, Any]:
        return {"text": examples}


def main(name: str, train: Path, other: Path) -> dict[str, float]:
    corpus = wf.open(train)
    if name == "without":
        test = wf.open(other)
        figures: dict[str, float] = {}
        with watched(figures):
            figures["rows dropped"] = len(corpus) - len(corpus.without(test))
        return figures
    with watched(figures := {}):
        wf.prepare(corpus, lambda batch: list(map(len, batch["text"])), other, task=Texts(), batch_rows=64)
    return figures


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))))
