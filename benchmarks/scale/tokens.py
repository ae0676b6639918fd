"""The seconds that a task takes to count a corpus's tokens: `python -m benchmarks.scale.tokens WORK MANIFEST`."""

import json
import sys
import time
from pathlib import Path

import numpy as np

import wavefeed as wf
from benchmarks.corpus import RATE, lengths
from benchmarks.processors import qwen2_audio
from benchmarks.rows import write_rows

WORKS = ("ASR", "SpeechLLM", "Chat", "ASR behind with_columns", "Chat behind with_columns")


def manifest_of(folder: Path, rows: int) -> Path:
    """Rows whose texts have 2.5 words a second, drawn by Zipf's law from 200,000 made-up ones."""
    path = folder / f"{rows}-texts.jsonl"
    if not path.exists():
        rng = np.random.default_rng(0)
        syllables = [first + second for first in "bcdfghklmnprstvw" for second in "aeiou"]
        words = np.array(["".join(rng.choice(syllables, 1 + len(str(rank)) // 2)) for rank in range(200_000)], object)
        odds = 1 / np.arange(1, len(words) + 1)
        seconds = lengths(rows) / RATE
        ends = np.cumsum(np.round(2.5 * seconds)).astype(np.int64)
        texts = map(" ".join, np.split(rng.choice(words, ends[-1], p=odds / odds.sum()), ends[:-1]))
        write_rows(
            path,
            [{"audio": f"{n}.flac", "duration": duration, "text": next(texts)} for n, duration in enumerate(seconds)],
        )
    return path


def seconds_to_count(work: str, manifest: str) -> float:
    corpus = wf.open(manifest)
    if work.endswith("with_columns"):
        corpus = corpus.with_columns(text=lambda row: row["text"].upper())
    processor = qwen2_audio()
    tasks = {
        "ASR": lambda: wf.tasks.ASR(tokenizer=processor.tokenizer),
        "SpeechLLM": lambda: wf.tasks.SpeechLLM(processor.tokenizer, features=wf.features.Fbank()),
        "Chat": lambda: wf.tasks.Chat(processor),
    }
    task = tasks[work.split()[0]]()
    began = time.perf_counter()
    assert len(task.costs(corpus)[1]()) == len(corpus)
    return time.perf_counter() - began


if __name__ == "__main__":
    print(json.dumps({"seconds": seconds_to_count(*sys.argv[1:])}))
