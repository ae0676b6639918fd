"""Each kind of secret has a marker of its own, which is looked for in all that wavefeed shows, sends and writes."""

import logging
import os
import pickle
import re
import stat
import subprocess
import sys
import warnings

import cloudpickle
import pytest
import torch
import web
from helpers import make_corpus, run_wavefeed, write_jsonl

import wavefeed as wf

pytestmark = pytest.mark.system
HEADERS = {"Authorization": "Bearer MARK_bearer", "X-Api-Key": "MARK_header"}
KEYS = {"headers": HEADERS, "cookies": {"session": "MARK_cookie"}, "params": {"key": "MARK_parameter"}}
S3 = {"key": "MARK_s3key", "secret": "MARK_s3secret", "endpoint_url": "http://127.0.0.1:9"}


def marks_in(data):
    return set(re.findall(r"MARK_[a-z0-9]+", data.decode("latin-1") if isinstance(data, bytes) else str(data)))


def sent_to(server):
    return marks_in([(path, headers.items()) for _, path, headers in server.seen])


@pytest.fixture
def servers(tmp_path):
    make_corpus(tmp_path / "served", [0.5, 0.6, 0.7])
    with web.serving(tmp_path / "served") as own, web.serving(tmp_path / "served") as other:
        yield own, other


def rows_at(*urls):
    return [{"id": str(n), "audio": url.format(n), "text": "some words"} for n, url in enumerate(urls)]


def read_all(corpus, workers=0):
    with wf.Loader(corpus, wf.tasks.ASR(), batch_rows=8, workers=workers, shuffle=False) as loader:
        return next(iter(loader))["speech_lengths"].tolist()


@pytest.mark.parametrize("workers", [0, 1])
def test_credentials_go_to_their_own_server_alone_also_after_a_redirect(servers, cache, workers):
    own, other = servers
    keys = {"headers": HEADERS, "cookies": KEYS["cookies"]}
    write_jsonl(own.folder / "m.jsonl", rows_at("{}.wav", other.url + "/{}.wav", "moved.wav"))
    own.refuse = lambda request: 302 if "moved" in request.path else None if marks_in(request.headers.items()) else 401
    own.refusal_headers = {"Location": f"{other.url}/2.wav"}
    assert read_all(wf.open(f"{own.url}/m.jsonl", storage_options=keys), workers) == [8000, 9600, 11_200]
    assert (sent_to(own), sent_to(other)) == (marks_in(keys), set())


def test_a_local_manifest_with_two_servers_needs_to_be_told_whose_the_credentials_are(servers, cache):
    own, other = servers
    rows = rows_at(own.url + "/{}.wav", other.url + "/{}.wav")
    with pytest.raises(wf.Error, match="Say which one the credentials are for"):
        wf.open(rows, storage_options={"headers": HEADERS})
    for corpus in (
        wf.open(rows, storage_options={own.url: {"headers": HEADERS}}),
        wf.open(rows[:1], storage_options={"headers": HEADERS}),
    ):
        own.seen.clear()
        read_all(corpus)
        assert (sent_to(own), sent_to(other)) == (marks_in(HEADERS), set())


def test_a_pickle_works_here_and_elsewhere_says_what_it_lacks(servers, cache, tmp_path):
    corpus = wf.open(rows_at(servers[0].url + "/{}.wav"), storage_options={"headers": HEADERS})
    (path := tmp_path / "corpus.pickle").write_bytes(pickle.dumps(corpus))
    assert read_all(pickle.loads(path.read_bytes())) == [8000]
    spawned = torch.utils.data.DataLoader(
        [corpus[0].clip()], None, num_workers=1, multiprocessing_context="spawn", collate_fn=wf.Clip.audio
    )
    assert [len(samples) for samples in spawned] == [8000]
    program = f"import pickle; corpus = pickle.load(open({str(path)!r}, 'rb')); print(len(corpus)); corpus[0].audio()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "1\n"
    assert "Open it again in this process" in run.stderr


def test_no_secret_is_shown_pickled_sent_elsewhere_or_left_readable(servers, cache, tmp_path, caplog, capfd):
    own, other = servers
    os.umask(0o022)
    cache.mkdir(exist_ok=True)
    cache.chmod(0o755)
    caplog.set_level(logging.DEBUG, "wavefeed")
    with_login = own.url.replace("://", "://ada:MARK_password@")
    rows = rows_at(
        own.url + "/{}.wav?sig=MARK_signature",
        with_login + "/{}.wav",
        other.url + "/{}.wav",
        own.url + "/gone.wav?token=MARK_token",
    )
    rows.append({"id": "command", "audio": f"curl -H 'Authorization: MARK_command' {own.url}/0.wav |", "text": "words"})
    local = write_jsonl(tmp_path / "m.jsonl", rows)
    local.chmod(0o644)
    write_jsonl(own.folder / "m.jsonl", rows_at("{}.wav", other.url + "/{}.wav"))
    (out := tmp_path / "out").mkdir()
    shown = []
    corpora = {
        "local": (local, {own.url: {"headers": {"X-Api-Key": "MARK_header"}}, "s3": S3}),
        "keys": (f"{own.url}/m.jsonl", KEYS),
        "signed": (f"{own.url}/m.jsonl?sig=MARK_root", {}),
    }
    for name, (path, options) in corpora.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            corpus = wf.open(path, storage_options=options, on_error="skip")
            checked = wf.check(corpus)
            checked.write_clean(out / f"{name}-clean.jsonl")
            checked.write_report(out / f"{name}.html")
            for suffix in ("jsonl", "parquet"):
                corpus.save(out / f"{name}.{suffix}")
            wf.prepare(corpus, wf.features.Fbank(), out / f"{name}-prepared", workers=0)
            for to in (None, "nemo", "funasr", "kaldi", "lhotse"):
                wf.pack(corpus, out / f"{name}-{to}", to=to, workers=0)
            with wf.Loader(corpus, wf.tasks.ASR(), batch_rows=8, workers=1, on_error="skip") as loader:
                batch = next(iter(loader))
                shown += [
                    pickle.dumps(loader),
                    cloudpickle.dumps(corpus),
                    pickle.dumps(corpus.filter(min_seconds=0.1).chunks(0.2)),
                ]
                shown += [loader.state_dict(), loader.stats(), loader.skipped, batch, batch.ids]
        shown += [
            corpus,
            corpus[0],
            corpus[0].clip(),
            corpus._repr_html_(),
            checked.findings,
            [one.message for one in caught],
        ]
        shown.append((out / f"{name}.html").read_text())
    flags = ["--on-error", "skip", "--storage-option", "key=MARK_flag"]
    for command in [
        ["ls"],
        ["ls", "--json"],
        ["stats"],
        ["check", "--deep", "--json"],
        ["bench"],
        ["prepare", "fbank", out / "a"],
        ["pack", out / "b"],
    ]:
        run = run_wavefeed(command[0], local, *command[1:], *flags)
        assert "Usage" not in run.stderr
        shown += [run.stdout, run.stderr]
    shown += [caplog.text, capfd.readouterr()]
    assert {position: marks for position, item in enumerate(shown) if (marks := marks_in(item))} == {}
    assert sent_to(other) == set()
    assert {"MARK_header", "MARK_bearer", "MARK_cookie", "MARK_signature", "MARK_root"} <= sent_to(own)

    written = {path: marks_in(path.read_bytes()) for top in (out, cache) for path in top.rglob("*") if path.is_file()}
    assert [
        path for path, marks in written.items() if marks and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    ] == []
    assert set().union(*written.values()) & marks_in([KEYS, S3, flags]) == set()
    assert "MARK_signature" in written[out / "local.jsonl"]


class Clips(wf.Task):
    def example(self, row, rng):
        return row.clip()

    def collate(self, examples):
        return {"clips": examples}


def test_a_clip_that_a_worker_returns_can_still_be_read(servers, cache):
    corpus = wf.open(rows_at(servers[0].url + "/{}.wav?sig=MARK_signature"), storage_options={"headers": HEADERS})
    with wf.Loader(corpus, Clips(), batch_rows=1, workers=1) as loader:
        ((clip,),) = (batch["clips"] for batch in loader)
    servers[0].seen.clear()
    assert (len(clip.audio()), sent_to(servers[0])) == (8000, {"MARK_signature", *marks_in(HEADERS)})


def test_a_function_that_holds_credentials_has_one_version_in_all_processes(tmp_path, cache):
    program = f"""
import wavefeed as wf
noise = wf.open([dict(audio="s3://bucket/a.wav", duration=1)], storage_options={S3!r})
print(wf.prepare(wf.open([dict(id="a", duration=1)]), lambda row: len(noise), "out", workers=0).prepared)
"""
    runs = [subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0], runs[1].stderr
