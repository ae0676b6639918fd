import json
import subprocess
import sys

import pytest
from command import wavefeed
from helpers import make_corpus, run_wavefeed, write_jsonl

import wavefeed as wf
from wavefeed.demo.files import MANIFEST


def test_ls(manifest):
    rows = json.loads(wavefeed("ls", manifest, "--json").stdout)
    assert (len(rows), rows[1]) == (40, {"id": "u1", "duration": 0.34, "text": "ab c"})
    lines = wavefeed("ls", manifest).stdout.splitlines()
    assert (lines[2].split(), len(lines)) == (["u1", "0.34", "ab", "c"], 22)
    assert lines[-1].startswith("20 of 40 rows")


def test_stats_with_options(tmp_path):
    make_corpus(tmp_path / "clips", [0.9, 1.8, 4.5])
    path = write_jsonl(tmp_path / "m.jsonl", [{"clip": f"{n}.wav", "text": "é" * n} for n in range(3)])
    arguments = ("stats", path, "--root", tmp_path / "clips", "--column", "audio=clip", "--format", "jsonl")
    figures = json.loads(wavefeed(*arguments, "--json").stdout)
    assert (figures["rows"], figures["hours"], figures["rows_without_text"]) == (3, pytest.approx(0.002), 1)
    assert [figures["seconds"][name] for name in ("min", "median", "max")] == [0.9, 1.8, 4.5]
    assert "median 1.80" in wavefeed(*arguments).stdout


def test_faults_exit_1_and_wrong_usage_exits_2(tmp_path):
    path = make_corpus(tmp_path, [0.5, 0.5], state_durations=False)
    (tmp_path / "1.wav").unlink()
    result = wavefeed("ls", path, "--json", status=1, run=run_wavefeed)
    assert [row["duration"] for row in json.loads(result.stdout)] == [0.5, None]
    assert "train.jsonl:2: row 'u1'" in result.stderr
    assert "1 of 2" in wavefeed("stats", path, status=1).stderr
    for arguments in [
        ("ls",),
        ("ls", tmp_path / "absent"),
        ("ls", path, "--format", "xml"),
        ("ls", path, "--column", "x"),
    ]:
        assert wavefeed(*arguments, status=2, run=run_wavefeed).stdout == ""


def test_users_text_stays_text(tmp_path):
    path = write_jsonl(tmp_path / "m.jsonl", [{"audio": "\x1b[2J.wav", "text": "[bold]a[/x] :smile:\x07\nb"}])
    result = wavefeed("ls", path, status=1, run=run_wavefeed)
    assert r"[bold]a[/x] :smile:\x07\nb" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.system
def test_demo():
    shown = json.loads(wavefeed("demo", "--json").stdout)
    assert len({key for batch in shown["batches"] for key in batch["ids"]}) == shown["rows"]
    assert 0 < shown["padding"] < shown["padding_unsorted"]
    assert "s of audio per second" in wavefeed("demo").stdout
    assert sum(path.stat().st_size for path in MANIFEST.parent.iterdir()) < 1_000_000


@pytest.mark.parametrize("command", ["--help", "ls", "stats"])
def test_commands_that_need_no_torch_do_not_import_it(manifest, command):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wavefeed", command, manifest],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "numba"}


@pytest.mark.system
def test_bench(manifest):
    report = json.loads(wavefeed("bench", manifest, "--seconds", 0.2, "--workers", 0, "--workers", 1, "--json").stdout)
    assert (report["workers"], [trial["workers"] for trial in report["trials"]]) == (1, [0, 1])
    for trial in report["trials"]:  # the corpus is one batch
        assert trial["audio_seconds_per_second"] / trial["batches_per_second"] == pytest.approx(
            wf.open(manifest).durations.sum()
        )
        assert [name for name, spent in trial["stage_microseconds"].items() if not spent] == ["fetch", "augment"]
    wavefeed("bench", manifest, "--features", "mfcc", status=2)


def test_bench_names_the_largest_cost_and_bad_rows(tmp_path):
    manifest = make_corpus(tmp_path, [20, 20, 1])
    (tmp_path / "2.wav").unlink()
    done = wavefeed("bench", manifest, "--seconds", 0.2, "--workers", 0, "--set", "frame_shift_ms=1", status=1)
    assert "The largest cost is features. features_on='cuda'" in done.stdout
    assert "skipped: 1" in done.stderr
