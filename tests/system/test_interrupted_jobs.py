"""Kills, refused writes, an object store and a Ray cluster that loses a worker."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import textwrap
import time

import psutil
import pytest
from helpers import contents_of, make_corpus, output_of, run_wavefeed, start_script
from jobs import JOBS, assert_unfinished, files_in

import wavefeed as wf
from benchmarks import servers


def test_a_write_that_the_system_refuses_in_a_worker(manifest, tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = ["pack", manifest, tmp_path / "out", "--shard-rows", "4", "--workers", "2"]
    stopped = run_wavefeed(*command, preexec_fn=limited)
    assert (stopped.returncode, "File too large" in stopped.stderr) == (1, True), stopped.stderr
    assert_unfinished(tmp_path / "out")
    assert run_wavefeed(*command).returncode == 0
    wf.pack(wf.open(manifest), tmp_path / "whole", shard_rows=4, workers=0)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")


@pytest.mark.parametrize("job", [["prepare", "fbank"], ["pack", "--codec=flac"]], ids=lambda job: job[0])
def test_kills_at_random_moments(tmp_path, job):
    manifest, rng = make_corpus(tmp_path / "data", [0.5 + n % 7 / 10 for n in range(900)]), random.Random(0)
    command, out = [job[0], manifest, job[1], "--shard-rows=3", "--workers=2"], tmp_path / "out"
    assert run_wavefeed(*command, tmp_path / "whole").returncode == 0
    for kill in range(6):
        goal = len(list(out.glob("receipts/*.json"))) + rng.randint(1, 25)
        process = psutil.Popen([sys.executable, "-m", "wavefeed", *command, out], stderr=subprocess.DEVNULL)
        while len(list(out.glob("receipts/*.json"))) < goal:
            assert process.poll() is None
        time.sleep(rng.uniform(0, 0.003))
        workers = process.children()
        for victim in [[process], [process, *workers], workers[:1]][kill % 3]:
            victim.kill()
        assert process.wait() != 0
        assert_unfinished(out)
    assert run_wavefeed(*command, out).returncode == 0
    assert files_in(out) == files_in(tmp_path / "whole")


def test_two_jobs_at_once_do_the_work_once(manifest, tmp_path):
    source = """
        import sys, wavefeed as wf
        def noted(row):
            print(row.id)
            return row.audio()[:3]
        wf.prepare(wf.open(sys.argv[1]), noted, sys.argv[2], workers=0)
    """
    both = [start_script(tmp_path, source, manifest, tmp_path / "out") for _ in range(2)]
    assert sorted(key for process in both for key in output_of(process).split()) == sorted(f"u{n}" for n in range(40))


@pytest.fixture
def store(tmp_path):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    (tmp_path / "server").mkdir()
    with servers.seaweed(tmp_path / "server") as (port, filesystem):
        yield servers.s3_options(port), filesystem


def test_into_an_object_store_and_out_of_it(manifest, tmp_path, store):
    options, filesystem = store
    packed = wf.pack(wf.open(manifest), "s3://corpus/packed", shard_rows=16, storage_options=options, workers=0)
    for _ in range(2):
        stored = wf.prepare(packed, "fbank", "s3://corpus/fbank/", cmvn=True, workers=1)
        filesystem.get("corpus/fbank/", f"{tmp_path}/copy/", recursive=True)
        task = wf.tasks.ASR(features=wf.features.Fbank())
        ours, theirs = (
            next(iter(wf.Loader(c, task, batch_rows=40, shuffle=False))) for c in (stored, wf.open(manifest))
        )
        assert ours["speech"].equal(theirs["speech"])
        assert len(wf.open(tmp_path / "copy")) == 40
        filesystem.rm("corpus/fbank/arrays-000002.tar")
    with pytest.raises(wf.Error, match="other settings"):
        wf.prepare(packed, "logmel", "s3://corpus/fbank")


@pytest.fixture
def cluster(tmp_path):
    """Two nodes of one CPU each, on loopback. Gives the environment that finds them."""
    # Even with its telemetry off, Ray asks the clouds' metadata services where it is, unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    source = """
        import os, sys
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for node in range(2):
            os.environ["WAVEFEED_CACHE"] = f"{os.environ['RAY_TMPDIR']}/cache{node}"
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        print("at", cluster.address, flush=True)
        sys.stdin.read()
        cluster.shutdown()
    """
    with tempfile.TemporaryDirectory() as short:  # for its sockets' paths
        environment = os.environ | {"HOME": str(tmp_path), "RAY_TMPDIR": short, "RAY_USAGE_STATS_ENABLED": "0"}
        # The first keeps Ray from looking for this machine's outward address.
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        # In a session of its own, as a node that dies takes its whole process group with it.
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        with subprocess.Popen([sys.executable, "-c", textwrap.dedent(source)], env=environment, **options) as nodes:
            address = next(line.split()[1] for line in nodes.stdout if line.startswith("at "))
            yield environment | {"RAY_ADDRESS": address}


@pytest.mark.slow
def test_ray_with_two_nodes_and_a_killed_worker(manifest, tmp_path, cluster, store):
    source = """
        import os, shutil, signal, sys, time, wavefeed as wf
        manifest, folder, options = sys.argv[1], sys.argv[2], eval(sys.argv[3])
        fbank = wf.features.Fbank()

        def frames(row):
            import ray
            open(f"{folder}/node-{ray.get_runtime_context().get_node_id()}", "w").close()
            time.sleep(0.2)
            if row.id == "u21" and not os.path.exists(f"{folder}/killed"):
                open(f"{folder}/killed", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            return fbank(row.audio())

        def heads(batch):
            return {"features": batch["speech"][:, :3], "rows": [len(batch.rows)] * len(batch.rows)}

        corpus = wf.open(manifest)
        shutil.rmtree(os.environ["WAVEFEED_CACHE"])  # other machines have no index
        wf.prepare(corpus, frames, f"{folder}/ray", engine="ray", shard_rows=4)
        batched = {"task": wf.tasks.ASR(), "batch_seconds": 3, "shard_rows": 4}
        wf.prepare(corpus, heads, f"{folder}/batched", engine="ray", **batched)
        wf.prepare(corpus, heads, f"{folder}/batched here", workers=0, **batched)
        wf.prepare(corpus, fbank, "s3://corpus/ray", engine="ray", shard_rows=4, cmvn=True, storage_options=options)
    """
    environment = cluster | {"WAVEFEED_CACHE": str(tmp_path / "cache")}
    output_of(start_script(tmp_path, source, manifest, tmp_path, store[0], env=environment))
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    local = JOBS["prepare"](wf.open(manifest), tmp_path / "local")
    assert contents_of(wf.open(tmp_path / "ray")) == contents_of(local)
    assert files_in(tmp_path / "batched") == files_in(tmp_path / "batched here")
    store[1].get("corpus/ray/", f"{tmp_path}/s3/", recursive=True)
    assert files_in(tmp_path / "s3") == files_in(tmp_path / "local")

    done = run_wavefeed(
        "pack", manifest, tmp_path / "packed", "--engine=ray", "--shard-rows=4", "--codec=flac", env=cluster
    )
    assert done.returncode == 0, done.stderr
    JOBS["pack"](wf.open(manifest), tmp_path / "packed here")
    assert files_in(tmp_path / "packed") == files_in(tmp_path / "packed here")


@pytest.mark.slow
def test_ray_indexes_probes_measures_and_checks(tmp_path, cluster):
    manifest = make_corpus(tmp_path, [0.05 + n % 7 / 100 for n in range(700)], state_durations=False)
    lines = manifest.read_text().splitlines(keepends=True)
    for part in range(2):
        (tmp_path / f"part{part}.jsonl").write_text("".join(lines[350 * part : 350 * (part + 1)]))
    source = """
        import json, os, sys, wavefeed as wf
        from wavefeed.opening import indexing
        from wavefeed.tables import mapper
        from wavefeed.workers.on_ray import map_on_ray

        sent = []
        def counted(function, jobs):
            for result in map_on_ray(function, jobs):
                sent.append(result is not False)
                yield result
        indexing.map_on_ray = mapper.map_on_ray = counted

        def after(result):
            print(json.dumps([result, len(sent) > 0 and all(sent)]))
            sent.clear()

        corpus = wf.open(f"{sys.argv[1]}/part*.jsonl", engine="ray")
        after(len(corpus))
        after(corpus.durations.tolist())
        after(corpus.measure(wf.Row.text, len, key="characters").tolist())
        os.remove(corpus[600].clip().location)
        after([finding.id for finding in wf.check(corpus).findings if finding.severity == "error"])
    """
    corpus = wf.open(manifest)
    expected = [700, corpus.durations.tolist(), [len(row.text()) for row in corpus], ["u600"]]
    environment = cluster | {"WAVEFEED_CACHE": str(tmp_path / "cache")}
    printed = output_of(start_script(tmp_path, source, tmp_path, env=environment))
    assert list(map(json.loads, printed.splitlines())) == [[result, True] for result in expected]
    assert "u600" in run_wavefeed("check", manifest, "--engine=ray", env=environment).stdout
