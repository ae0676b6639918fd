"""Streams give the batches, and load the states, that were recorded when state version 2 was introduced.

Run as a module, this adds the recordings of new cases, and never replaces one.
"""

import hashlib
import json
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wavefeed as wf

EXPECTED = Path(__file__).parent / "expected" / "streams.json"


def table(name, rows, equal=False):
    """Its lengths come from whole numbers, so that no library's version changes them."""
    seconds = [2.0 if equal else (100 + (n * 7919 % 61) * (n * 104_729 % 31)) / 100 for n in range(rows)]
    words = [1 + int(3 * own) + n % 5 for n, own in enumerate(seconds)]
    return pa.table({"id": [f"{name}{n}" for n in range(rows)], "duration": seconds, "words": words})


def mixture(by="seconds", lost=0, **more):
    sources = {"a": wf.open(table("a", 3000))[lost:], "b": wf.open(table("b", 400)), "tiny": wf.open(table("t", 9))}
    return wf.mix(sources | more, [5, 2, 1, 1][: 3 + len(more)], by=by)


def shards(folder):
    rows = table("p", 70_000).append_column("audio", pa.array([b"x"] * 70_000))
    pq.write_table(rows, folder / "rows.parquet", row_group_size=500)
    return wf.open(folder / "rows.parquet")


class Drawn(wf.Task):
    def __init__(self, pack=None, speeds=()):
        self.pack_tokens = pack
        self.speeds = speeds

    def costs(self, corpus, speed=None):
        slowest = speed or min(self.speeds, default=1)
        return corpus.durations / slowest, lambda: corpus.measure(lambda row: row["words"], float, key="words")

    def variant_costs(self, corpus):
        return [self.costs(corpus, speed) for speed in self.speeds]

    def example(self, row, rng):
        return f"{row.id}/{row.variant}/{rng.bit_generator.random_raw() % 1000}/{row.get('start')}"

    def collate_arrays(self, examples):
        return {"visits": examples}


CASES = {
    "one source": lambda folder: (wf.open(table("a", 3000)), Drawn(), {"batch_seconds": 60}),
    "zones": lambda folder: (wf.open(table("a", 20_000, equal=True)), Drawn(), {"batch_rows": 100, "seed": 7}),
    "shards": lambda folder: (shards(folder), Drawn(), {"batch_seconds": 900}),
    "a mixture": lambda folder: (mixture(), Drawn(), {"batch_seconds": 90, "quadratic_seconds": 15}),
    "tokens": lambda folder: (mixture("tokens"), Drawn(), {"batch_seconds": 60, "batch_tokens": 200}),
    "speeds": lambda folder: (mixture("rows"), Drawn(speeds=(0.5, 1, 2)), {"batch_seconds": 60}),
    "packing": lambda folder: (mixture(), Drawn(pack=128), {"batch_rows": 2}),
    "unsorted": lambda folder: (mixture(), Drawn(), {"batch_rows": 8, "bucket": False, "drop_last": True}),
}


def loader_of(corpus, task, options, world_size):
    return wf.Loader(corpus, task, steps=1000, workers=0, rank=1, world_size=world_size, **options)


def taken(loader, steps):
    visits = [batch["visits"] for batch in islice(loader, steps)]
    return {"first": visits[0][:3], "digest": hashlib.sha256(json.dumps(visits).encode()).hexdigest()[:16]}


def from_the_top(case):
    loader = loader_of(*case, world_size=3)
    found = {"start": taken(loader, 60)}
    if len(case[0].sources) > 1:
        loader.set_weights([1, 3, 1])
    return found | {"later": taken(loader, 30), "state": loader.state_dict()}


def from_a_state(name, case, state):
    loader = loader_of(*case, world_size=2)
    loader.load_state_dict(state)
    found = {"resumed": taken(loader, 40)}
    if name == "a mixture":
        loader = loader_of(mixture(lost=500, new=wf.open(table("n", 700))), Drawn(), {"batch_seconds": 50}, 4)
        loader.load_state_dict(state, allow_changes=True)
        found["changed"] = taken(loader, 40)
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_stream_and_its_saved_state(name, tmp_path):
    expected = json.loads(EXPECTED.read_text())[name]
    case = CASES[name](tmp_path)
    found = from_the_top(case) | from_a_state(name, case, expected["state"])
    assert found.pop("state").keys() == expected.pop("state").keys()
    if case[2].get("drop_last"):  # the release counted dropped rows towards a source's share, so only the start agrees
        assert found["start"]["first"] == expected["start"]["first"]
        assert found["resumed"]["first"] == expected["resumed"]["first"]
    else:
        assert found == expected


if __name__ == "__main__":
    recorded = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {}
    for name in [name for name in CASES if name not in recorded]:
        with tempfile.TemporaryDirectory() as folder:
            case = CASES[name](Path(folder))
            recorded[name] = from_the_top(case)
            recorded[name] |= from_a_state(name, case, recorded[name]["state"])
    EXPECTED.write_text(json.dumps(recorded, indent=1) + "\n")
