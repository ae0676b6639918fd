"""The folders that the release's `prepare` and `pack` wrote, which are kept under released/."""

import io
import shutil
from contextlib import contextmanager
from pathlib import Path

import fsspec
import numpy as np

import wavefeed as wf

from .inputs import RATE, Letters, jsonl_bytes, text_of, tone, wav_bytes
from .recordings import digest, outline, outline_of_epoch

RELEASED = Path(__file__).with_name("released")
ROWS = 4

# A receipt knows a local file by its path and its time, but a remote one by its address alone. So only a folder whose
# source was remote can be continued on another machine. fsspec's memory is such a source, and needs no server. It
# ignores the options, which are there because tests/conftest.py allows only filesystems that name the loopback.
MEMORY = "memory://wavefeed-frozen"
MEMORY_OPTIONS = {"host": "127.0.0.1"}


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def source_files():
    """The name and content of each file of the source: three manifests, and what they name."""
    files = {}
    plain, pairs, chats = [], [], []
    for number in range(ROWS):
        files[f"clip{number}.wav"] = wav_bytes(tone(800 + 160 * number, 20 + 9 * number))
        files[f"target{number}.wav"] = wav_bytes(tone(1100 + 100 * number, 25 + 4 * number))
        files[f"voice{number}.npy"] = npy_bytes(np.arange(number, number + 4, dtype=np.float32) / 8)
        row = {"id": f"u{number}", "audio": f"clip{number}.wav", "text": text_of(3 + number, number)}
        plain.append(row | {"caption": text_of(6 - number), "take": number, "tags": {"room": [number, "é"]}})
        pairs.append(row | {"target_audio": f"target{number}.wav", "speaker_embedding": f"voice{number}.npy"})
        clips = [f"clip{number}.wav", f"target{number}.wav"][: 1 + number % 2]
        question = " and ".join(f"<|startofspeech|>!{clip}<|endofspeech|>" for clip in clips)
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": row["text"]}]
        chats.append({"id": row["id"], "messages": turns})
    plain[-1] |= {"start": 0.01, "duration": 0.06}  # a segment, which `pack` stores as FLAC
    manifests = {"plain": plain, "pairs": pairs[:2], "chats": chats[:2]}
    return files | {f"{name}.jsonl": jsonl_bytes(rows) for name, rows in manifests.items()}


@contextmanager
def source_in_memory():
    """The plain source, opened from fsspec's memory."""
    memory = fsspec.filesystem("memory")
    for name, content in source_files().items():
        memory.pipe_file(f"{MEMORY}/{name}", content)
    try:
        yield wf.open(f"{MEMORY}/plain.jsonl", storage_options=MEMORY_OPTIONS)
    finally:
        memory.rm(MEMORY, recursive=True)


def fbank():
    return wf.features.Fbank(n_mels=8)


def floats(row):
    samples = row.audio(RATE)
    return {"features": samples[: len(samples) // 160 * 3].reshape(-1, 3), "samples": len(samples)}


def codes(row):
    frames = 5 + row["take"]
    return {"codes": (np.arange(2 * frames).reshape(2, frames) * 37 % 1024).astype(np.int16)}


# The manifest of each folder, and its job.
LOCAL_JOBS = {
    "prepared-fbank": ("plain", lambda corpus, out: wf.prepare(corpus, fbank(), out, cmvn=True, workers=0)),
    "prepared-floats": ("plain", lambda corpus, out: wf.prepare(corpus, floats, out, version="1", workers=0)),
    "prepared-codes": ("plain", lambda corpus, out: wf.prepare(corpus, codes, out, version="1", workers=0)),
    "packed-plain": ("plain", lambda corpus, out: wf.pack(corpus, out, shard_rows=2, workers=0)),
    "packed-pairs": ("pairs", lambda corpus, out: wf.pack(corpus, out, workers=0)),
    "packed-messages": ("chats", lambda corpus, out: wf.pack(corpus, out, workers=0)),
}
MEMORY_JOBS = {
    "rerun-fbank": lambda corpus, out: wf.prepare(corpus, fbank(), out, shard_rows=2, workers=0),
    "rerun-floats": lambda corpus, out: wf.prepare(corpus, floats, out, version="1", shard_rows=2, workers=0),
    "rerun-packed": lambda corpus, out: wf.pack(corpus, out, shard_rows=2, workers=0),
}

TASKS = {
    "prepared-fbank": lambda folder: wf.tasks.ASR(
        features=wf.features.Fbank(n_mels=8, lfr=(3, 2), cmvn=folder / "am.mvn")
    ),
    "prepared-floats": lambda folder: wf.tasks.ASR(tokenizer=Letters()),
    "prepared-codes": lambda folder: wf.tasks.CodecTTS(Letters(), codebooks=2),
    "packed-plain": lambda folder: wf.tasks.ASR(tokenizer=Letters()),
    "packed-pairs": lambda folder: wf.tasks.SpeechToSpeech(speaker_size=4),
    "packed-messages": lambda folder: wf.tasks.SpeechLLM(Letters(), slots=lambda samples: samples // 400),
}

# Where a stored file lies is no promise. The release counts the codebooks in `codes_length`, which is wrong.
UNPINNED_COLUMNS = {"audio", "features", "codes", "target_audio", "speaker_embedding", "messages", "codes_length"}


def copy_of(name, parent):
    """A released folder in a new place, so that no test can change the original."""
    return Path(shutil.copytree(RELEASED / name, parent / name))


def loader_of(folder, batch_rows=2):
    return wf.Loader(wf.open(folder), TASKS[folder.name](folder), batch_rows=batch_rows, workers=0)


def samples_digest(samples):
    return digest((samples * 32_768).astype(int).tolist())


def row_contents(row, packed):
    """A row's values and, in a packed folder, its audio. A prepared folder does not hold its audio."""
    found = {column: row[column] for column in row if column not in UNPINNED_COLUMNS}
    if packed and row.get("audio"):
        found["audio"] = samples_digest(row.audio())
    if row.get("target_audio"):
        found["target_audio"] = samples_digest(wf.load_audio(row.path("target_audio"))[0])
    return found


def contents(folder):
    """The rows of a folder, and the batches that a task makes of them, which hold its arrays."""
    corpus = wf.open(folder)
    found = {
        "columns": sorted(corpus.columns),
        "prepared": corpus.prepared,
        "rows": [row_contents(row, folder.name.startswith("packed")) for row in corpus],
        "batches": outline_of_epoch(loader_of(folder)),
    }
    if folder.name == "prepared-fbank":
        as_stored = wf.Loader(corpus, wf.tasks.ASR(), batch_rows=1, shuffle=False, workers=0)
        found["as stored"] = [outline(batch["speech"]) for batch in as_stored]
    return found


def saved_state(folder):
    """The state after the first row."""
    loader = loader_of(folder, batch_rows=1)
    next(iter(loader))
    return loader.state_dict()


def rest_of_epoch(folder, state):
    loader = loader_of(folder, batch_rows=1)
    loader.load_state_dict(state)
    return [batch.ids for batch in loader]


def stored_values(corpus):
    """What a rerun's result holds: its features if it has them, and otherwise its audio."""
    return outline_of_epoch(wf.Loader(corpus, wf.tasks.ASR(), batch_rows=ROWS, shuffle=False, workers=0))
