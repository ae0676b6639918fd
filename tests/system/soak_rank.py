"""One rank of the soak test. It notes each batch in a file, goes on after the last one noted, and harms itself.

Arguments: the folder, the store's options as JSON, the steps to take, and a seed for the harm or "none".
"""

import hashlib
import json
import os
import random
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import wavefeed as wf

FOLDER = Path(sys.argv[1])
OPTIONS = json.loads(sys.argv[2])
STEPS = int(sys.argv[3])
SEED = sys.argv[4]
RANK = int(os.environ["RANK"])
NOTES = FOLDER / f"{SEED}-{RANK}.jsonl"
USUAL_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
CHANCES = {"worker": 0.03, "descriptors": 0.01, "cache": 0.03, "rank": 0.01 * RANK}  # rank 0 lives, to show leaks


def new_loader(state):
    store = wf.open("s3://corpus/objects/train.jsonl", storage_options=OPTIONS, timeout=3, cache_gb=3e-4)
    shards = wf.open("s3://corpus/shards/*.tar", storage_options=OPTIONS, timeout=3)
    local = {"files": wf.open(FOLDER / "files/train.jsonl"), "tars": wf.open(FOLDER / "tars/tar")}
    augment = [wf.augment.Speed(), wf.augment.SpecAugment()]
    task = wf.tasks.ASR(features=wf.features.Fbank(), augment=augment)
    corpus = wf.mix(local | {"objects": store, "shards": shards})
    loader = wf.Loader(corpus, task, batch_seconds=4, workers=2, on_error="skip")
    if state:
        loader.load_state_dict(state)
    return loader


def harm(kind, draws):
    if kind == "rank":
        os.kill(os.getpid(), signal.SIGKILL)
    elif kind == "descriptors":
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, USUAL_LIMIT[1]))
    elif kind == "worker":
        with suppress(IndexError, psutil.NoSuchProcess):
            draws.choice(psutil.Process().children()).kill()
    elif kind == "cache":
        files = sorted(path for path in Path(os.environ["WAVEFEED_CACHE"]).rglob("*") if path.suffix != ".lock")
        for path in draws.sample(files, 8):
            with suppress(FileNotFoundError, IsADirectoryError):
                data = path.read_bytes()
                (FOLDER / f"damaged{RANK}").write_bytes(data[: len(data) // 2] + bytes(len(data) // 4))
                if path.suffix != ".partial":
                    (FOLDER / f"damaged{RANK}").replace(path)


def main():
    notes = [json.loads(line) for line in NOTES.read_text().splitlines()] if NOTES.exists() else []
    state = notes[-1]["state"] if notes else None
    loader = new_loader(state)
    batches = iter(loader)
    with NOTES.open("a", buffering=1) as file:
        for step in range(len(notes), STEPS):
            for attempt in range(20):
                try:
                    batch = next(batches, None) or next(batches := iter(loader))
                    break
                except (wf.Error, OSError) as error:
                    resource.setrlimit(resource.RLIMIT_NOFILE, USUAL_LIMIT)
                    print(f"step {step}, attempt {attempt}: {error}", flush=True)
                    if "Open the corpus again" in str(error):
                        loader.close()
                        loader = new_loader(state)
                        batches = iter(loader)
                    time.sleep(0.1)
            else:
                sys.exit("the loader does not recover")
            resource.setrlimit(resource.RLIMIT_NOFILE, USUAL_LIMIT)
            assert not loader.skipped, loader.skipped
            state = loader.state_dict()
            draws = random.Random(f"{SEED} {RANK} {step}")
            kinds = [kind for kind, chance in CHANCES.items() if draws.random() < chance and SEED != "none"]
            process = psutil.Process()
            note = {
                "batch": [batch.ids, hashlib.sha256(batch["speech"].numpy().tobytes()).hexdigest()],
                "state": state,
                "harm": kinds[:1],
                "bytes": process.memory_info().rss,
                "descriptors": process.num_fds(),
                "threads": process.num_threads(),
            }
            file.write(json.dumps(note) + "\n")
            for kind in kinds[:1]:
                harm(kind, draws)


main()
