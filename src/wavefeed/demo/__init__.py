"""A run over the small corpus of synthetic speech that ships in the package."""

import time
from dataclasses import dataclass
from itertools import islice

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.kernels.kernel import finish_compiles

_BATCH_SECONDS = 24
_TIMED_SECONDS = 1.5


@dataclass(frozen=True)
class BatchSummary:
    """What the demo shows of one batch."""

    ids: list[str]
    speech_shape: list[int]
    text_shape: list[int]
    padding: float
    first_text: str


@dataclass(frozen=True)
class Demo:
    """The results of the demo: one epoch's batches, their padding, and the loader's speed."""

    manifest: str
    rows: int
    audio_seconds: float
    batch_seconds: float
    batches: list[BatchSummary]
    padding: float
    """The fraction of an epoch's frames that are padding."""
    padding_unsorted: float
    """The same for batches of the same sizes, filled in the manifest's order."""
    audio_seconds_per_second: float
    """The speed in one process, from MP3 files to padded batches."""


def run() -> Demo:
    corpus = wf.open(MANIFEST)
    tokenizer = wf.text.CharTokenizer(sorted({character for row in corpus for character in row["text"]}))
    task = wf.tasks.ASR(tokenizer=tokenizer, features=wf.features.Fbank())
    loader = wf.Loader(corpus, task, batch_seconds=_BATCH_SECONDS, workers=0)
    batches = list(loader)
    finish_compiles()

    audio_seconds = float(corpus.durations.sum())
    speed = _speed(loader, audio_seconds)
    return Demo(
        manifest=str(MANIFEST),
        rows=len(corpus),
        audio_seconds=audio_seconds,
        batch_seconds=_BATCH_SECONDS,
        batches=[_summary(batch) for batch in batches],
        padding=_padding([_frame_counts(batch) for batch in batches]),
        padding_unsorted=_padding(_unsorted_frame_counts(corpus, batches)),
        audio_seconds_per_second=speed,
    )


def _speed(loader: "wf.Loader", epoch_seconds: float) -> float:
    """Measure the seconds of audio that the loader yields per second, over whole epochs."""
    epochs = 0
    began = time.perf_counter()
    while True:
        elapsed = time.perf_counter() - began
        if elapsed >= _TIMED_SECONDS:
            return epochs * epoch_seconds / elapsed
        steps = sum(1 for _ in loader)
        epochs += steps // len(loader)


def _summary(batch: "wf.Batch") -> BatchSummary:
    return BatchSummary(
        ids=batch.ids,
        speech_shape=list(batch["speech"].shape),
        text_shape=list(batch["text"].shape),
        padding=_padding([_frame_counts(batch)]),
        first_text=batch.rows[0]["text"],
    )


def _frame_counts(batch: "wf.Batch") -> list[int]:
    counts: list[int] = batch["speech_lengths"].tolist()
    return counts


def _unsorted_frame_counts(corpus: "wf.Corpus", batches: "list[wf.Batch]") -> list[list[int]]:
    """Return the frame counts of batches of the same sizes, filled in the manifest's order."""
    by_id: dict[str, int] = {}
    for batch in batches:
        by_id.update(zip(batch.ids, _frame_counts(batch), strict=True))
    in_order = (by_id[row.id] for row in corpus)
    return [list(islice(in_order, len(batch.ids))) for batch in batches]


def _padding(batches: list[list[int]]) -> float:
    """Return the fraction of frames that are padding, given each batch's frame counts."""
    filled = sum(sum(counts) for counts in batches)
    padded = sum(len(counts) * max(counts) for counts in batches)
    return 1 - filled / padded
