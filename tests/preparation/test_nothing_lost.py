"""Jobs lose no row and no channel, and serve nothing stale."""

import functools
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import web
from helpers import logged, make_corpus, noise, write_jsonl
from imitations import sound, write

import wavefeed as wf

JOBS = {"pack": wf.pack, "prepare": lambda corpus, out, **options: wf.prepare(corpus, "fbank", out, **options)}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_failed_row_is_an_error_after_the_others_are_stored(tmp_path, job):
    corpus = wf.open(make_corpus(tmp_path / "in", [0.5] * 4))
    (tmp_path / "in/3.wav").rename(tmp_path / "3.wav")
    for name in ("fixed", "skipped"):
        with pytest.raises(wf.Error, match=r"(?s)3\.wav does not exist.*Rows that failed: 1.*on_error='skip'"):
            job(corpus, tmp_path / name, workers=0, shard_rows=2)
        with pytest.raises(wf.Error, match="unfinished"):
            wf.open(tmp_path / name)
    with pytest.warns(UserWarning, match="Rows that failed"):
        assert len(job(corpus, tmp_path / "skipped", workers=0, shard_rows=2, on_error="skip")) == 3
    (first := min((tmp_path / "fixed").glob("*.tar"))).touch()
    written = first.stat().st_mtime_ns
    (tmp_path / "3.wav").rename(tmp_path / "in/3.wav")
    assert len(job(corpus, tmp_path / "fixed", workers=0, shard_rows=2)) == 4
    assert first.stat().st_mtime_ns == written


def test_a_cut_index_is_an_error_whose_fixes_work(tmp_path):
    corpus = wf.open(make_corpus(tmp_path / "in", [0.2] * 4))
    wf.pack(corpus, out := tmp_path / "out", workers=0)
    write(out / "rows.jsonl", *(out / "rows.jsonl").read_text().splitlines()[:3])
    with pytest.raises(wf.Error, match="written with 4 rows, and now has 3"):
        wf.open(out)
    assert len(wf.open(out, on_error="skip")) == 3
    assert len(wf.pack(corpus, out, workers=0)) == 4
    write(out / "rows.jsonl", *(out / "rows.jsonl").read_text().splitlines()[1:])
    with logged("written with 4 rows, of which 1 are no longer there"):
        assert len(wf.open(out)) == len(wf.pack(corpus, out, workers=0)) == 3


def test_pack_keeps_the_channels_that_a_row_uses(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(1, channels=2), 16_000)
    both = wf.load_audio(tmp_path / "a.wav", start=0.5, channel="all")[0]
    corpus = wf.open([{"id": str(n), "audio": "a.wav", "start": 0.5, "channel": n} for n in (None, 1)], root=tmp_path)
    mean = both.mean(axis=0, keepdims=True)
    for channel, expected in (None, [both, both[1:]]), ("all", [both, both]), ("mono", [mean, both[1:]]):
        packed = wf.pack(corpus, tmp_path / str(channel), channel=channel, workers=0)
        for row, source, samples in zip(packed, corpus, expected, strict=True):
            assert np.array_equal(row.audio(channel="all"), samples)
            assert np.array_equal(row.audio(), source.audio())


@pytest.mark.parametrize("speakers", [["b", "a", "b", "a"], ["a", "a b", "a+", "a"], ["1", "13", "2", "1"]])
def test_a_kaldi_export_keeps_kaldis_rules(tmp_path, speakers):
    corpus = wf.open(make_corpus(tmp_path / "in", [0.2] * 4)).with_columns(
        speaker=lambda row: speakers[row.index], text="one\ttwo\u00a0three\r"
    )
    wf.pack(corpus, out := tmp_path / "out", to="kaldi", workers=0)
    for name, order in (
        ("utt2spk", "-k1,1"),
        ("utt2spk", "-k2"),
        ("spk2utt", "-k1,1"),
        ("text", "-k1,1"),
        ("wav.scp", "-k1,1"),
    ):
        subprocess.run(["sort", "-c", order, out / name], env={"LC_ALL": "C", "PATH": "/usr/bin:/bin"}, check=True)
    lines = [line.split() for line in (out / "spk2utt").read_text().splitlines()]
    assert [f"{key} {speaker}" for speaker, *keys in lines for key in keys] == (
        out / "utt2spk"
    ).read_text().splitlines()
    assert {row["text"] for row in wf.open(out / "wav.scp")} == {"one two three"}
    for n, (texts, cause) in enumerate([(["<s> tea"] * 4, "<s>"), (["tea", None, "tea", "tea"], "text for every row")]):
        with pytest.raises(wf.Error, match=re.escape(cause)):
            wf.pack(
                corpus.join([{"id": f"u{k}", "text": text} for k, text in enumerate(texts)]),
                tmp_path / str(n),
                to="kaldi",
                workers=0,
            )


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_replaced_file_is_probed_and_prepared_again(tmp_path, cache, is_remote):
    sound(tmp_path / "in/b.wav", 0, 1)
    with web.serving(tmp_path / "in") as server:
        manifest = write_jsonl(tmp_path / "in/m.jsonl", [{"audio": "a.wav"}, {"audio": "b.wav"}])
        for seed, seconds in (1, 1), (2, 1), (3, 3):
            samples = sound(tmp_path / "in/a.wav", seed, seconds)
            corpus = wf.open(manifest, root=server.url if is_remote else None)
            assert len(corpus.chunks(1)) == seconds + 1
            prepared = wf.prepare(corpus, lambda row: row.audio(), tmp_path / "out", workers=0)
            assert np.array_equal(prepared[0].array("features"), samples)
    assert [
        len(json.loads(path.read_text())["groups"][0]["results"]) for path in sorted(tmp_path.glob("out/receipts/*"))
    ] == [2, 1, 1]


def test_rows_whose_function_read_a_changed_file_are_prepared_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = wf.open(make_corpus(tmp_path / "in", [0.2] * 3))

    @functools.cache
    def prefix():
        return Path("prefix.txt").read_text().strip()

    def label(row):
        with Path("calls.log").open("a") as log:
            print(row.id, file=log)
        return {"label": prefix() + Path(f"{row.id}.txt").read_text().strip()}

    def run():
        prefix.cache_clear()
        write(tmp_path / "calls.log")
        labels = [row["label"] for row in wf.prepare(corpus, label, "out", workers=0, shard_rows=1)]
        return labels, Path("calls.log").read_text().split()

    for name in ("prefix", "u0", "u1", "u2"):
        write(tmp_path / f"{name}.txt", name[-1])
    assert [run(), run()] == [(["x0", "x1", "x2"], ["u0", "u1", "u2"]), (["x0", "x1", "x2"], [])]
    write(tmp_path / "u1.txt", "one")
    assert run() == (["x0", "xone", "x2"], ["u1"])
    write(tmp_path / "prefix.txt", "yy")
    assert run() == (["yy0", "yyone", "yy2"], ["u0", "u1", "u2"])
