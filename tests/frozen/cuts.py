"""What release 0.2.0 stored of cut and balanced corpora: loader states, saved manifests, prepared and packed folders.

Rows are compared by their audio, times and text, because the ids of cut rows are not a stored format.
"""

import shutil
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import wavefeed as wf

from .folders import MEMORY_OPTIONS, RELEASED, fbank, npy_bytes, samples_digest
from .inputs import RATE, jsonl_bytes, number_below, text_of, tone, wav_bytes
from .recordings import digest

STORED = RELEASED / "0.2.0"
MEMORY = "memory://wavefeed-frozen-cuts"
FRAME_RATES = {"km": 50, "pitch": 100}


def recordings():
    """Forty recordings that list their segments. Their audio is never read."""
    rows = []
    for number in range(40):
        segments = []
        end = 0
        for place in range(5 + number_below(30, "segments", number)):
            start = end + number_below(400, "pause", number, place)
            end = start + 50 + number_below(700, "length", number, place)
            speaker = f"s{number_below(3, 'speaker', number, place // 3) + number % 4}"
            segments.append({"start": start / 100, "end": end / 100, "text": f"t{number}.{place}", "speaker": speaker})
        language = ("en", "en", "en", "de", "no")[number % 5]
        row = {"id": f"r{number}", "audio": f"/absent/{number}.wav", "duration": (end + 300) / 100}
        rows.append(row | {"language": language, "segments": segments})
    return rows


def flat():
    """The same segments as the rows of a manifest, and not in the order of time."""
    rows = [
        {"id": segment["text"], "audio": row["audio"], "language": row["language"]} | segment
        for row in recordings()
        for segment in row["segments"]
    ]
    return wf.open(sorted(rows, key=lambda row: number_below(10**9, row["id"])))


def talks():
    return wf.open(recordings())


def by_query():
    """Rows that differ only in their URLs' queries."""
    rows = [{"audio": f"{MEMORY}/get?id={n}", "duration": 1 + n % 7} for n in range(300)]
    return wf.open(rows, storage_options=MEMORY_OPTIONS)


def shards(folder):
    rows = range(3000)
    columns = {"id": [f"p{n}" for n in rows], "duration": [1 + n % 9 for n in rows], "audio": [b"x"] * len(rows)}
    columns["language"] = ["de" if n % 4 else "no" for n in rows]
    pq.write_table(pa.table(columns), folder / "rows.parquet", row_group_size=100)
    return wf.open(folder / "rows.parquet")


CORPORA = {
    "segments": lambda folder: talks().segments(),
    "moved segments": lambda folder: talks().segments().with_columns(duration=lambda row: row.duration + 0.01),
    "windows": lambda folder: talks().windows(30),
    "windows with options": lambda folder: talks().windows(20, max_gap=3, apart="speaker", no_speech=0.5),
    "windows of segments": lambda folder: talks().segments().filter(max_seconds=6).windows(30, no_speech=1),
    "windows of rows": lambda folder: flat().windows(30, no_speech=0.5),
    "windows of filtered rows": lambda folder: flat().filter(pc.field("speaker") != "s2").windows(30, no_speech=1),
    "windows of sorted rows": lambda folder: flat().sort().windows(30),
    "chunks": lambda folder: talks().chunks(5, hop=4, min_seconds=0),
    "chunks of windows": lambda folder: talks().windows(30)[::-2].chunks(4, min_seconds=0),
    "random chunks": lambda folder: talks().chunks(5, random=True),
    "balance": lambda folder: flat().balance("language"),
    "balance by temperature": lambda folder: flat().balance("speaker", temperature=3, until="all"),
    "balance by weights": lambda folder: talks().segments().balance("language", {"en": 3, "de": 2, "no": 1}, by="rows"),
    "windows of a balance": lambda folder: flat().balance("speaker", until="all").windows(30, no_speech=1),
    "chunks of a balance": lambda folder: talks().balance("language", hours=1).chunks(6, random=True),
    "balance of shards": lambda folder: shards(folder).balance("language", until="all"),
    "a mixture of cuts": lambda folder: wf.mix({"w": talks().windows(30), "s": flat()}, [1, 2], until="all"),
    "query URLs": lambda folder: by_query(),
    "chunks of query URLs": lambda folder: by_query().chunks(2),
}
KINDS = {"epochs": {}, "stream": {"steps": 70}}


class Spans(wf.Task):
    def example(self, row, rng):
        values = [row["audio"].rpartition("/")[2], row.get("start"), row.duration, row.get("text")]
        return [*values, row.get("previous_text"), int(rng.bit_generator.random_raw() % 1000)]

    def collate_arrays(self, examples):
        return {"spans": examples}


def loader_of(corpus, kind, **ranks):
    return wf.Loader(corpus, Spans(), batch_seconds=60, workers=0, seed=3, **KINDS[kind], **ranks)


def saved_state(corpus, kind):
    """The state a third of the way through epoch 1, or through the stream."""
    loader = loader_of(corpus, kind)
    loader.set_epoch(1)
    for _ in islice(loader, len(loader) // 3):
        pass
    return loader.state_dict()


def rest(corpus, kind, state):
    """The rows that follow a state, in their batches."""
    loader = loader_of(corpus, kind)
    loader.load_state_dict(state)
    batches = [batch["spans"] for batch in loader]
    return {"batches": len(batches), "first": batches[0][0], "digest": digest(batches)}


@contextmanager
def pairs_in_memory():
    """Two recordings, each with a second clip, words, and frame labels in a text and in a file."""
    memory = fsspec.filesystem("memory")
    rows = []
    for number in range(2):
        memory.pipe_file(f"{MEMORY}/noisy{number}.wav", wav_bytes(tone(RATE * 3 // 5, 20 + number)))
        memory.pipe_file(f"{MEMORY}/clean{number}.wav", wav_bytes(tone(RATE * 3 // 5, 40 + number)))
        memory.pipe_file(f"{MEMORY}/pitch{number}.npy", npy_bytes(np.arange(60, dtype=np.float32)[:, None]))
        times = [(0.04, 0.2), (0.24, 0.4), (0.44, 0.56)]
        segments = [{"start": start, "end": end, "text": text_of(3, n)} for n, (start, end) in enumerate(times)]
        row = {"id": f"p{number}", "audio": f"noisy{number}.wav", "duration": 0.6, "clean": f"clean{number}.wav"}
        row |= {"pitch": f"pitch{number}.npy", "km": " ".join(map(str, range(30))), "segments": segments}
        rows.append(row | {"words": [{"word": "w", "start": start, "end": start + 0.1} for start, _ in times]})
    memory.pipe_file(f"{MEMORY}/rows.jsonl", jsonl_bytes(rows))
    try:
        yield wf.open(f"{MEMORY}/rows.jsonl", storage_options=MEMORY_OPTIONS)
    finally:
        memory.rm(MEMORY, recursive=True)


def peak(row):
    return {"peak": float(row.clip("clean").audio().max()), "name": row.id[:2]}


def segments(pairs):
    return pairs.segments(frame_rates=FRAME_RATES).select([0, 2, 3, 4, 5])


def chunks(pairs):
    return pairs.chunks(0.2, frame_rates=FRAME_RATES)


def windows(pairs):
    return pairs.windows(0.4, frame_rates=FRAME_RATES)


JOBS = {
    "prepared-segments": lambda pairs, out: wf.prepare(segments(pairs), fbank(), out, shard_rows=3, workers=0),
    "prepared-chunks": lambda pairs, out: wf.prepare(chunks(pairs), peak, out, version="1", shard_rows=3, workers=0),
    "packed-windows": lambda pairs, out: wf.pack(windows(pairs), out, shard_rows=2, workers=0),
    "packed-chunks": lambda pairs, out: wf.pack(chunks(pairs), out, shard_rows=3, workers=0),
}
SAVES = {
    "chunks.parquet": lambda pairs, out: chunks(pairs).save(out),
    "segments.jsonl": lambda pairs, out: segments(pairs).save(out),
    "recordings.parquet": lambda pairs, out: pairs.save(out),
}


def copy_of(name, parent):
    """A stored file or folder in a new place, so that no test can change the original."""
    return Path((shutil.copytree if name in JOBS else shutil.copy)(STORED / name, parent / name))


def opened(path):
    return wf.open(path, storage_options=MEMORY_OPTIONS)


def contents(corpus):
    """All that a stored corpus gives. Its source must be in memory."""
    rows = []
    for row in corpus:
        values = {name: row[name] for name in row if name not in ("audio", "clean", "pitch", "features")}
        values |= {name: samples_digest(row.clip(name).audio()) for name in ("audio", "clean")}
        values["pitch"] = row.array("pitch")[:, 0].tolist()
        if "features" in row:
            values["features"] = digest(list(row.array("features").tobytes()))
        rows.append(values)
    return {"columns": list(corpus.columns), "prepared": corpus.prepared, "rows": rows}


class Ids(wf.Task):
    def example(self, row, rng):
        return 0

    def collate_arrays(self, examples):
        return {}


def state_after_a_row(corpus):
    loader = wf.Loader(corpus, Ids(), batch_rows=1, workers=0)
    next(iter(loader))
    return loader.state_dict()


def ids_after(corpus, state):
    loader = wf.Loader(corpus, Ids(), batch_rows=1, workers=0)
    loader.load_state_dict(state)
    return [batch.ids for batch in loader]
