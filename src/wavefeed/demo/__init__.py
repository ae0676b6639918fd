"""A run over the small corpus of synthetic speech that ships in the package."""

import time
from dataclasses import dataclass
from pathlib import Path

import wavefeed as wf

MANIFEST = Path(__file__).with_name("corpus") / "manifest.jsonl"
_BATCH_SECONDS = 24
_TIMED_SECONDS = 1.5


@dataclass(frozen=True)
class BatchSummary:
    ids: list[str]
    speech_shape: list[int]
    text_shape: list[int]
    padding: float
    first_text: str


@dataclass(frozen=True)
class Demo:
    manifest: str
    rows: int
    audio_seconds: float
    batch_seconds: float
    batches: list[BatchSummary]
    padding: float
    """The share of an epoch's frames that are padding."""
    padding_unsorted: float
    """The same for batches of the same sizes, filled in the manifest's order."""
    audio_seconds_per_second: float
    """In one process, from MP3 files to padded batches."""


def run() -> Demo:
    corpus = wf.open(MANIFEST)
    tokenizer = wf.text.CharTokenizer(sorted({character for row in corpus for character in row["text"]}))
    task = wf.tasks.ASR(tokenizer=tokenizer, features=wf.features.Fbank())
    loader = wf.Loader(corpus, task, batch_seconds=_BATCH_SECONDS, workers=0)
    batches = list(loader)

    epochs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < _TIMED_SECONDS:
        epochs += sum(1 for _ in loader) // len(loader)

    frames = [batch["speech_lengths"].tolist() for batch in batches]
    by_id = {
        key: count
        for batch, counts in zip(batches, frames, strict=True)
        for key, count in zip(batch.ids, counts, strict=True)
    }
    in_order = (by_id[row.id] for row in corpus)
    audio_seconds = float(corpus.durations.sum())
    return Demo(
        manifest=str(MANIFEST),
        rows=len(corpus),
        audio_seconds=audio_seconds,
        batch_seconds=_BATCH_SECONDS,
        batches=[
            BatchSummary(
                batch.ids, [*batch["speech"].shape], [*batch["text"].shape], _padding([counts]), batch.rows[0]["text"]
            )
            for batch, counts in zip(batches, frames, strict=True)
        ],
        padding=_padding(frames),
        padding_unsorted=_padding([[next(in_order) for _ in counts] for counts in frames]),
        audio_seconds_per_second=epochs * audio_seconds / elapsed,
    )


def _padding(batches: list[list[int]]) -> float:
    return 1 - sum(map(sum, batches)) / sum(len(lengths) * max(lengths) for lengths in batches)
