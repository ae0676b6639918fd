"""One operation on a corpus that is indexed already. Prints its time and memory as JSON."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

import wavefeed as wf
from benchmarks.scale.gauges import watched

OPERATIONS: dict[str, Callable[[wf.Corpus, Path], Any]] = {
    "column": lambda corpus, out: corpus.column("text"),
    "column of a filtered corpus": lambda corpus, out: corpus.filter(max_seconds=20).column("text"),
    "counts": lambda corpus, out: corpus.counts("speaker"),
    "sort by duration": lambda corpus, out: corpus.sort(),
    "sort by speaker": lambda corpus, out: corpus.sort("speaker"),
    "sort by audio": lambda corpus, out: corpus.sort("audio"),
    "unique ids": lambda corpus, out: corpus.unique(),
    "unique texts": lambda corpus, out: corpus.unique("text"),
    "unique audio": lambda corpus, out: corpus.unique("audio"),
    "a + b": lambda corpus, out: corpus + corpus,
    "a row by its id": lambda corpus, out: corpus[corpus[-1].id],
    "to_pandas": lambda corpus, out: corpus.to_pandas(),
    "an expression for the text": lambda corpus, out: corpus.with_columns(text=pc.utf8_upper(pc.field("text"))),
    "an expression for the audio": lambda corpus, out: corpus.with_columns(
        audio=pc.replace_substring(pc.field("audio"), "flac", "opus")
    ),
    "balance": lambda corpus, out: corpus.with_columns(
        language=pc.utf8_slice_codeunits(pc.field("speaker"), -1)
    ).balance("language", temperature=3),
    "notebook": lambda corpus, out: corpus._repr_html_(),
    "save as JSON Lines": lambda corpus, out: corpus.save(out / "saved.jsonl"),
    "save as Parquet": lambda corpus, out: corpus.save(out / "saved.parquet"),
    "save after a sort": lambda corpus, out: corpus.sort().save(out / "saved.jsonl"),
}
NAMES = (*OPERATIONS, "join")


def main(name: str, manifest: Path, out: Path) -> dict[str, float]:
    corpus = wf.open(manifest)
    operation = OPERATIONS.get(name)
    if operation is None:
        results = list(zip(corpus.column("id").to_pylist(), corpus.durations.tolist(), strict=True))
        operation = lambda corpus, out: corpus.join(results)  # noqa: E731
    figures: dict[str, float] = {}
    with watched(figures):
        operation(corpus, out)
    return figures


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))))
