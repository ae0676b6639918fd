"""The cached index when processes race for it or are killed."""

import signal
import subprocess

from helpers import make_corpus, output_of, start_script, write_jsonl

import wavefeed as wf


def test_processes_that_open_together_index_and_probe_once(tmp_path, cache):
    path = make_corpus(tmp_path / "data", [0.1] * 5, state_durations=False)
    script = """
        import sys, time, wavefeed as wf
        from wavefeed.tables.mapper import Mapper
        from wavefeed.index import build as index

        def announced(function, word):
            return lambda *args: (print(word), time.sleep(0.5), function(*args))[-1]

        index.write_index = announced(index.write_index, "indexed")
        Mapper._do = announced(Mapper._do, "probed")
        print("ready")
        input()
        print(wf.open(sys.argv[1]).durations.sum())
    """
    processes = []
    for _ in range(4):
        processes.append(start_script(tmp_path, script, path, stdin=subprocess.PIPE))
        assert processes[-1].stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted("".join(map(output_of, processes)).split()) == ["0.5"] * 4 + ["indexed", "probed"]


def test_a_kill_while_indexing_leaves_nothing_half_made(tmp_path, cache):
    path = write_jsonl(tmp_path / "m.jsonl", [{"id": "a"}] * 3)
    script = """
        import os, sys, wavefeed as wf
        from wavefeed.index import build as index
        index.write_index = lambda out, *rest: (out.write(b"ARROW1"), out.flush(), os.kill(os.getpid(), 9))
        wf.open(sys.argv[1])
    """
    assert start_script(tmp_path, script, path).wait(60) == -signal.SIGKILL
    assert len(wf.open(path)) == 3
    assert not list(cache.rglob("*.partial"))
