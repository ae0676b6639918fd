"""A function as format=."""

import json

import pytest
from helpers import make_corpus, only_batch, run_wavefeed

import wavefeed as wf


@pytest.fixture
def listing(tmp_path):
    make_corpus(tmp_path, [0.1, 0.2])
    path = tmp_path / "list.txt"
    path.write_text("0 => hello\n1 => there\n")
    return path


def arrows(path):
    for line in path.read_text().splitlines():
        number, text = line.split(" => ")
        yield {"wav": f"{number}.wav", "transcript": text}


def test_its_rows_are_a_corpus_like_any_other(listing):
    batch = only_batch(wf.open(listing, format=arrows), wf.tasks.ASR(), workers=1)
    assert (batch.ids, batch["text"]) == (["0.wav", "1.wav"], ["hello", "there"])
    assert batch["speech_lengths"].tolist() == [1600, 3200]
    assert len(wf.open([listing, listing], format=arrows)) == 4
    assert wf.check(listing, format=arrows).ok


def test_it_may_read_a_folder(listing):
    corpus = wf.open(listing.parent, format=lambda folder: ({"audio": p.name} for p in sorted(folder.glob("*.wav"))))
    assert corpus.durations.tolist() == [0.1, 0.2]


def test_its_rows_are_never_stale(listing):
    for text in ("one", "two"):
        assert wf.open(listing, format=lambda path, text=text: [{"text": text}])[0]["text"] == text


def test_with_a_version_it_runs_only_after_a_change(listing):
    calls = []

    def counted(path):
        calls.append(path)
        return arrows(path)

    for version, runs in (("1", 1), ("1", 1), ("2", 2)):
        counted.version = version
        wf.open(listing, format=counted)
        assert len(calls) == runs
    listing.write_text("1 => changed\n")
    assert wf.open(listing, format=counted)[0]["text"] == "changed"


def test_its_faults_are_named_and_counted(listing):
    def faulty(path):
        return [{"id": "a", "duration": 1}, {"id": "b", "duration": "long"}]

    with pytest.raises(wf.Error, match=r"list\.txt:2: row 'b': 'duration' is 'long'"):
        wf.open(listing, format=faulty)
    with pytest.warns(UserWarning, match="bad rows skipped: 1"):
        assert len(wf.open(listing, format=faulty, on_error="skip")) == 1
    for given, function, cause in [
        (listing, lambda path: None, "a dict for each row"),
        (listing, lambda path: ["0.wav"], "row 1 is str"),
        (listing, lambda path: [], "no rows"),
        (listing.with_name("gone.txt"), arrows, "no such file"),
        ([{"id": "a"}], arrows, "reads a path"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            wf.open(given, format=function)


def test_commands_take_it_by_its_module_and_name(listing):
    (listing.parent / "my_format.py").write_text("def read(path):\n    yield {'audio': '1.wav'}\n")
    done = run_wavefeed("ls", listing, "--format", "my_format:read", "--json", cwd=listing.parent)
    assert json.loads(done.stdout) == [{"id": "1.wav", "duration": 0.2, "text": None}]
