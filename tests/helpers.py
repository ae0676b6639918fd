import io
import json
import logging.handlers
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import textwrap
import time
from contextlib import contextmanager
from itertools import islice

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr
import torch
from stand_ins import Numbers as Numbers

import wavefeed as wf
from wavefeed.kernels.kernel import Unavailable, call


def noise(seconds, rate=16_000, seed=0, channels=None):
    """Noise that 16 bits hold exactly."""
    shape = round(seconds * rate) if channels is None else (round(seconds * rate), channels)
    return (np.random.default_rng(seed).integers(-8000, 8000, shape) / 32768).astype(np.float32)


def by_soxr(samples, rate, new_rate):
    """The reference for resampling. A second of silence first keeps soxr from cutting its filter short at the start."""
    length = len(soxr.resample(samples, rate, new_rate))
    silence = np.zeros((rate, *samples.shape[1:]), samples.dtype)
    return soxr.resample(np.concatenate([silence, samples, silence]), rate, new_rate)[new_rate:][:length]


def waiting_call(*arguments, wait=True):
    """In place of a module's `call`, it runs the kernel even while plain code would stand in."""
    return call(*arguments)


def unavailable_call(*arguments, wait=True):
    """In place of a module's `call`, it makes the plain code run."""
    raise Unavailable


@contextmanager
def logged(pattern):
    """The block must log a message that has this pattern."""
    handler = logging.handlers.BufferingHandler(10_000)
    logging.getLogger("wavefeed").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("wavefeed").removeHandler(handler)
    messages = [record.getMessage() for record in handler.buffer]
    assert any(re.search(pattern, message) for message in messages), messages


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_corpus(folder, durations, *, state_durations=True):
    folder.mkdir(exist_ok=True)
    rows = []
    for n, seconds in enumerate(durations):
        soundfile.write(folder / f"{n}.wav", noise(seconds, seed=n), 16_000)
        row = {"id": f"u{n}", "audio": f"{n}.wav", "text": "ab " * (n % 5) + "c"}
        rows.append(row | ({"duration": round(seconds * 16_000) / 16_000} if state_durations else {}))
    return write_jsonl(folder / "train.jsonl", rows)


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_shards(manifest, rows_a_shard):
    """The same rows in tar/N.tar and parquet/N.parquet beside the manifest."""
    rows, home = list(map(json.loads, manifest.read_text().splitlines())), manifest.parent
    rows = [row | {"audio": {"bytes": (home / row["audio"]).read_bytes(), "path": row["audio"]}} for row in rows]
    for kind in ("tar", "parquet"):
        (home / kind).mkdir()
    for n, first in enumerate(range(0, len(rows), rows_a_shard)):
        own, members = rows[first : first + rows_a_shard], {}
        for row in own:
            members |= {f"{row['id']}.txt": row["text"].encode(), f"{row['id']}.wav": row["audio"]["bytes"]}
        write_tar(home / f"tar/{n}.tar", members)
        pq.write_table(pa.Table.from_pylist(own), home / f"parquet/{n}.parquet", row_group_size=7)


def table_of(path, seconds, **columns):
    """A corpus without audio. Its ids begin with the file's name, and each of `columns` is a function of a number."""
    rows = (
        {"id": f"{path.stem}{n}", "duration": float(duration)} | {name: of(n) for name, of in columns.items()}
        for n, duration in enumerate(seconds)
    )
    return wf.open(write_jsonl(path, rows))


def ids_of(batches):
    return [key for batch in batches if not batch.filler for key in batch.ids]


def on_ranks(make, world_size, state=None, steps=None):
    """Each rank's batches, and the state that they all reach. `make` takes a rank and a world size."""
    loaders = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    batches = [list(islice(loader, steps)) for loader in loaders]
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return [batch for step in zip(*batches, strict=True) for batch in step], loaders[0].state_dict()


def as_version_1(state):
    """A mixture's state without the rows of its epoch, which version 3 added."""
    return state | {"version": 1, "costs": state["costs"].rpartition(" of ")[0]} if state["version"] == 3 else state


def torchrun(ranks, script, *arguments, **environment):
    """Real processes on loopback, with gloo."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", script, *map(str, arguments)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"} | environment
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=400)


class Draws(wf.Task):
    """Reads no audio: an example is the row's id and one random number."""

    def example(self, row, rng):
        return row.id, rng.random()

    def collate(self, examples):
        return {"id": [key for key, _ in examples], "draw": torch.tensor([draw for _, draw in examples])}


def assert_same_batches(these, those):
    assert [(batch.ids, batch.filler) for batch in these] == [(batch.ids, batch.filler) for batch in those]
    for this, that in zip(these, those, strict=True):
        assert this.keys() == that.keys()
        for key, value in this.items():
            if isinstance(value, torch.Tensor):
                assert (value.dtype, value.shape) == (that[key].dtype, that[key].shape)
                assert value.numpy().tobytes() == that[key].numpy().tobytes(), key
            else:
                assert value == that[key]


def run_tool(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def start_script(folder, source, *arguments, **options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, "-u", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output_of(process):
    out, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    return out


def assert_all_end(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert processes
    deadline = time.monotonic() + 30
    while any(map(alive, processes)):
        assert time.monotonic() < deadline, f"still running: {processes}"
        time.sleep(0.05)


def word_error_rate(references, hypotheses):
    """Hyphens are spaces; case and punctuation do not count."""

    def words(text):
        return "".join(c for c in text.lower().replace("-", " ") if c.isalnum() or c == " ").split()

    errors = 0
    for reference, hypothesis in zip(map(words, references), map(words, hypotheses), strict=True):
        costs = list(range(len(hypothesis) + 1))
        for i, wanted in enumerate(reference, 1):
            above, costs = costs, [i]
            for j, got in enumerate(hypothesis, 1):
                costs.append(min(above[j] + 1, costs[-1] + 1, above[j - 1] + (wanted != got)))
        errors += costs[-1]
    return errors / sum(len(words(reference)) for reference in references)


def only_batch(corpus, task, **options):
    (batch,) = wf.Loader(corpus, task, batch_rows=len(corpus), shuffle=False, **options)
    return batch


def assert_equal(tensor, expected, dtype=torch.int64):
    torch.testing.assert_close(tensor, torch.as_tensor(expected, dtype=dtype), rtol=0, atol=0)


def assert_rows_stand_alone(corpus, task, keys, *, left=False):
    """Each row's part of these keys is what the row gives in a batch of its own."""
    together = only_batch(corpus, task)
    for place in range(len(corpus)):
        alone = only_batch(corpus[place : place + 1], task)
        for key in keys:
            own, shared = alone[key][0], together[key][place]
            assert torch.equal(shared[len(shared) - len(own) :] if left else shared[: len(own)], own), key


def write_ark(path, entries):
    """`entries` maps ids to bytes. Gives each one's `file:offset`."""
    locations = {}
    with path.open("wb") as file:
        for key, data in entries.items():
            file.write(f"{key} ".encode())
            locations[key] = f"{path.name}:{file.tell()}"
            file.write(data)
    return locations


def matrix_bytes(values):
    return b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, values.shape[1]) + values.astype("<f4").tobytes()


def run_wavefeed(*arguments, **options):
    """Run the command."""
    command = [sys.executable, "-m", "wavefeed", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def arrays_of(corpus, column="features"):
    """Each row's stored array by its id, read without wavefeed's own readers."""
    arrays = {}
    for row in corpus:
        path, _, span = row.path(column).partition("#bytes=")
        with open(path, "rb") as file:
            file.seek(int(span.partition("+")[0]))
            arrays[row.id] = np.load(file, allow_pickle=False)
    return arrays


def contents_of(corpus, column="features"):
    """All that a prepared corpus says, apart from where its arrays lie."""
    arrays = arrays_of(corpus, column)
    return [dict(row) | {column: (arrays[row.id].shape, arrays[row.id].tobytes())} for row in corpus]
