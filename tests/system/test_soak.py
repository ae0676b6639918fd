"""Two ranks go through hundreds of faults, and end with the batches of an undisturbed run."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import pytest
from helpers import make_corpus, write_shards

from benchmarks import servers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
STEPS = 900


def run_rank(folder, port, seed, rank):
    """Its notes. It is started again whenever it is killed, as a launcher would."""
    script = Path(__file__).with_name("soak_rank.py")
    command = [sys.executable, script, folder, json.dumps(servers.s3_options(port)), str(STEPS), seed]
    environment = os.environ | {"RANK": str(rank), "WORLD_SIZE": "2", "WAVEFEED_CACHE": str(folder / f"cache-{seed}")}
    with (log := folder / f"{seed}-{rank}.log").open("w") as file:
        while status := subprocess.run(command, env=environment, stdout=file, stderr=file, timeout=1500).returncode:
            assert status == -signal.SIGKILL, log.read_text()[-3000:]
    return [json.loads(line) for line in (folder / f"{seed}-{rank}.jsonl").read_text().splitlines()]


def disturb(proxy, ranks):
    """Throttling and cut answers throughout, three stalled reads, and then an outage of 30 s."""

    def after(requests):
        while proxy.requests < requests:
            for rank in ranks:
                assert not rank.done() or not rank.result(), "it ended before all faults were made"
            time.sleep(0.05)

    proxy.faulty = 0.05
    after(400)
    proxy.stalls = 3
    after(800)
    proxy.away = True
    time.sleep(30)
    proxy.away = False


def test_a_disturbed_run_gives_the_same_batches_and_leaks_nothing(tmp_path):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    for number, name in enumerate(["files", "tars", "objects", "shards"]):
        seconds = [0.3 + 0.01 * ((7 + 4 * number) * n % 80) for n in range(120)]
        write_shards(make_corpus(tmp_path / name, seconds, state_durations=name != "files"), rows_a_shard=30)
    (tmp_path / "server").mkdir()
    with servers.seaweed(tmp_path / "server") as (port, store), ThreadPoolExecutor(2) as threads:
        store.put(str(tmp_path / "objects"), "corpus/objects", recursive=True)
        store.put(str(tmp_path / "shards/tar"), "corpus/shards", recursive=True)
        calm = list(threads.map(lambda rank: run_rank(tmp_path, port, "none", rank), range(2)))
        proxy = servers.Proxy(port)
        running = [threads.submit(run_rank, tmp_path, proxy.port, "1", rank) for rank in range(2)]
        disturb(proxy, running)
        disturbed = [rank.result() for rank in running]
        proxy.close()

    for expected, notes in zip(calm, disturbed, strict=True):
        assert [(note["batch"], note["state"]) for note in notes] == [(own["batch"], own["state"]) for own in expected]
    harm = Counter(kind for notes in disturbed for note in notes for kind in note["harm"])
    print(f"{harm}, {proxy.faults} broken requests")
    assert min(harm[kind] for kind in ("worker", "rank", "descriptors", "cache")) >= 3
    assert (proxy.faults >= 200, proxy.stalls) == (True, 0)
    assert "Trying again in" in (tmp_path / "1-0.log").read_text()
    for figure, slack in [("bytes", 30e6), ("descriptors", 10), ("threads", 10)]:
        early, late = (median(note[figure] for note in notes) for notes in (disturbed[0][200:350], disturbed[0][-150:]))
        print(f"{figure}: {early:,} early, {late:,} late")
        assert late <= early + slack, figure
