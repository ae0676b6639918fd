"""A store that is away, throttles, answers with a page, or has another version of a shard."""

import os
import shutil
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from itertools import count

import numpy as np
import pytest
import web
from helpers import assert_same_batches, make_corpus, write_shards
from web import serving

import wavefeed as wf
from wavefeed.storage import outages


class Clock:
    """Time as the pauses between attempts see it. Only they make it pass."""

    def __init__(self):
        self.pauses = []

    def pause(self, seconds):
        self.pauses.append(seconds)

    def monotonic(self):
        return 1e9 + sum(self.pauses)

    def time(self):
        return time.time()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(outages, "time", clock := Clock())
    monkeypatch.setattr(outages, "abandoning", clock)
    monkeypatch.setattr(outages.Attempts, "_last_logged", 0)
    return clock


@pytest.fixture
def server(tmp_path, cache):
    write_shards(make_corpus(tmp_path / "www", [0.3] * 6), 3)
    with serving(tmp_path / "www") as server:
        yield server


def batches(corpus, **options):
    with wf.Loader(corpus, wf.tasks.ASR(), **{"batch_rows": 3, "workers": 0, "shuffle": False} | options) as loader:
        return list(loader)


def test_by_default_an_outage_of_minutes_is_waited_out_and_logged(server, clock, caplog):
    row = wf.open(f"{server.url}/train.jsonl")[0]
    server.refuse = lambda request: 503 if sum(clock.pauses) < 300 else None
    assert len(row.audio()) == 4800
    assert 15 <= caplog.text.count("0.wav cannot be read (HTTP status 503). Trying again in") <= 31


def test_a_longer_one_is_an_error_and_no_good_row_is_skipped(server, clock):
    corpus = wf.open(f"{server.url}/train.jsonl", patience=20)
    loader = wf.Loader(corpus, wf.tasks.ASR(), batch_rows=3, workers=0, shuffle=False, on_error="skip")
    loop = iter(loader)
    server.refuse = lambda request: 503
    with pytest.raises(wf.Error, match="increase timeout= or patience="):
        next(loop)
    unknown = wf.open(server.folder / "train.jsonl", root=server.url, columns={"duration": None}, on_error="skip")
    with pytest.raises(wf.Error, match="increase timeout= or patience="):
        unknown.filter(max_seconds=1)
    server.refuse = lambda request: None
    assert_same_batches(list(loop), batches(wf.open(server.folder / "train.jsonl")))
    assert (loader.skipped, len(unknown.filter(max_seconds=1))) == ([], 6)


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(server, clock, status, as_date):
    turn = count()
    server.refuse = lambda request: None if next(turn) else status
    server.refusal_headers = {"Retry-After": formatdate(time.time() + 40, usegmt=True) if as_date else "40"}
    wf.load_audio(f"{server.url}/0.wav")
    assert clock.pauses == [pytest.approx(40, abs=5 if as_date else 0)]


def test_a_workers_retries_reach_this_process_log(server, caplog):
    corpus = wf.open(f"{server.url}/train.jsonl")
    turn = count()
    server.refuse = lambda request: None if next(turn) else 503
    batches(corpus, workers=1)
    assert "Trying again in" in caplog.text


def test_an_error_page_is_an_outage_and_never_enters_the_cache(server, cache, clock):
    corpus = wf.open(f"{server.url}/train.jsonl", cache_gb=1)
    server.refusal = b"<!DOCTYPE html><p>Back soon"
    server.refusal_headers = {"Content-Type": "text/html"}
    server.refuse = lambda request: 200 if len(clock.pauses) < 9 else None
    assert_same_batches(batches(corpus), batches(wf.open(server.folder / "train.jsonl")))
    assert not any(b"Back soon" in path.read_bytes() for path in cache.rglob("*") if path.is_file())


def test_damaged_audio_in_the_cache_is_fetched_again(server, cache):
    expected = batches(corpus := wf.open(f"{server.url}/train.jsonl", cache_gb=1))
    entries = [path for path in cache.glob("remote/*/*") if path.stat().st_size > 9000]
    for path in entries:
        path.write_bytes(path.read_bytes()[:5000] + bytes(100) + path.read_bytes()[5100:])
    assert len(entries) == 6
    assert_same_batches(batches(corpus), expected)


def test_a_server_that_ignores_ranges_is_warned_of(server):
    server.ranges = False
    with pytest.warns(UserWarning, match="ignores ranges"):
        assert np.array_equal(wf.open(f"{server.url}/tar/0.tar")[1].audio(), wf.load_audio(server.folder / "1.wav")[0])


@pytest.mark.parametrize("kind", ["tar", "parquet"])
@pytest.mark.parametrize("conditions", [True, False])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_replaced_shard_is_refused_until_it_is_opened_again(server, kind, conditions, workers):
    server.conditions = conditions
    corpus = wf.open(url := f"{server.url}/{kind}/0.{kind}")
    os.replace(
        shutil.copy(server.folder / kind / f"1.{kind}", server.folder / "new"), server.folder / kind / f"0.{kind}"
    )
    with pytest.raises(wf.Error, match="has changed since the corpus was opened"):
        batches(corpus, workers=workers, on_error="skip")
    assert_same_batches(batches(wf.open(url)), batches(wf.open(server.folder / "train.jsonl")[3:]))


@pytest.mark.parametrize("is_hanging", [False, True])
def test_a_program_ends_while_its_fetches_wait_for_a_store(tmp_path, is_hanging):
    program = """
import sys, time, wavefeed as wf

class Texts(wf.Task):
    def example(self, row, rng):
        time.sleep(0.1)
        return row.text()

    def collate(self, examples):
        return {"text": examples}

rows = [{"audio": f"{sys.argv[1]}/{n}.wav", "duration": 1.0, "text": "words"} for n in range(8)]
batches = iter(wf.Loader(wf.open(rows, timeout=600), Texts(), batch_rows=4, workers=0))
print(len(next(batches).ids))
"""
    released = threading.Event()
    with web.serving(tmp_path) as server:
        server.refuse = lambda request: (is_hanging and released.wait() and None) or 503
        try:
            run = subprocess.run([sys.executable, "-c", program, server.url], capture_output=True, timeout=100)
        finally:
            released.set()
    assert (run.returncode, run.stdout, bool(server.seen)) == (0, b"4\n", True)
