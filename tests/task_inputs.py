"""Small inputs that the tests of a task and of its drop-in under `compat` share."""

import json
import pickle

import numpy as np
import soundfile
from helpers import noise, write_jsonl

import wavefeed as wf

META = {"clips": [10, 20], "duration": 30}

LINES, TIMED = "Intro, soft piano\nVerse, drums, bass", "From 0 to 33, soft piano\nFrom 33 to 100, drums, bass"

BPE = "bpe without pad"


def stored(frames):
    rng = np.random.default_rng(frames)
    return {"speech": rng.random((1, 6, 4)).astype(np.float16), "audio": rng.random((1, frames, 3)).astype(np.float16)}


def caption_corpus(folder, *rows):
    for n in range(len(rows)):
        (folder / f"c{n}.pkl").write_bytes(pickle.dumps(stored(5 - n % 3)))
    (folder / "data.json").write_text(json.dumps([{"id": f"c{n}"} | row for n, row in enumerate(rows)], indent=0))
    return wf.open(folder / "data.json")


CODES = [[11, 12], [21, 22], [31, 32]]

DELAYED = [[11, 12, 1024, 1024, 1024], [1025, 21, 22, 1024, 1024], [1025, 1025, 31, 32, 1024]]


def codes_corpus(folder):
    np.save(folder / "b.npy", np.array([[1], [2], [3]], np.uint16))
    rows = [
        {"id": "a", "text": "7", "caption": "5 6", "codes": CODES},
        {"id": "b", "text": "8 9", "caption": "4", "codes": "b.npy"},
    ]
    return wf.open(write_jsonl(folder / "m.jsonl", rows))


SIZES = [(4000, 1700), (2000, 2600), (4000, 800), (900, 9000)]  # the targets have 7, 11, 4 and 36 frames


def wave(samples, seed):
    return noise(1, seed=seed)[:samples]


def write_pairs(folder):
    (folder / "data/in").mkdir(parents=True)
    lines = [str(folder / "data")]
    for n, (source, target) in enumerate(SIZES):
        soundfile.write(folder / f"data/in/{n}.wav", wave(source, n), 16_000)
        soundfile.write(folder / f"data/out{n}.wav", wave(target, 10 + n), 16_000)
        np.save(folder / f"data/{n}.npy", np.full((1, 512) if n else 512, n, np.float32))
        lines.append(f"in/{n}.wav\t{source}\tout{n}.wav\t{target}\t{n}.npy")
    (folder / "train.tsv").write_text("\n".join(lines) + "\n")
    return folder / "train.tsv"
