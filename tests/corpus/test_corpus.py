import os
import pickle

import numpy as np
import pytest
import soundfile
from helpers import make_corpus, noise, write_jsonl

import wavefeed as wf


def test_rows(manifest):
    corpus = wf.open(manifest)
    assert (len(corpus), corpus.columns) == (40, ("id", "audio", "text", "duration"))
    assert dict(corpus[1]) == {"id": "u1", "audio": "1.wav", "text": "ab c", "duration": 0.34}
    assert (corpus[-1].id, corpus[np.int64(2)].id, corpus[0].get("speaker", "none")) == ("u39", "u2", "none")
    np.testing.assert_array_equal(corpus[1].audio(16_000), noise(0.34, seed=1))
    assert len(corpus[1].audio(8000)) == 2720
    with pytest.raises(IndexError):
        corpus[40]
    with pytest.raises(KeyError, match="row 'u0': there is no column 'speaker'") as caught:
        corpus[0]["speaker"]
    assert isinstance(caught.value, wf.Error)


def test_filters_and_slices_compose(manifest):
    corpus = wf.open(manifest)
    kept = corpus[::-1].filter(min_seconds=0.34, max_seconds=0.5)[1:]
    assert [row.id for row in kept] == [row.id for row in corpus if 0.34 <= row.duration <= 0.5][::-1][1:]
    assert kept.durations.tolist() == [row.duration for row in kept]
    assert [row.id for row in pickle.loads(pickle.dumps(kept))] == [row.id for row in kept]
    assert len(corpus.filter(min_seconds=5)) == 0
    with pytest.raises(wf.Error, match="more than max_seconds"):
        corpus.filter(min_seconds=2, max_seconds=1)


def test_segments_and_channels_of_rows(tmp_path):
    both = noise(3, channels=2)
    soundfile.write(tmp_path / "a.wav", both, 16_000)
    times = [{"offset": 1, "duration": 0.5}, {"start": 1, "end": 1.5}, {"start": 2, "end": -1}, {"end": 1}]
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.wav", "channel": 1} | row for row in times]))
    assert corpus.durations.tolist() == [0.5, 0.5, 1, 1]
    assert [row.id for row in corpus] == ["a.wav@1", "a.wav@1", "a.wav@2", "a.wav"]
    for row, first in zip(corpus, [16_000, 16_000, 32_000, 0], strict=True):
        np.testing.assert_array_equal(row.audio(), both[first : first + round(row.duration * 16_000), 1])
    np.testing.assert_array_equal(corpus[3].audio(channel=0), both[:16_000, 0])


def test_source_len_is_no_duration(tmp_path):
    make_corpus(tmp_path, [0.5])
    assert wf.open(write_jsonl(tmp_path / "m.jsonl", [{"source": "0.wav", "source_len": 90}]))[0].duration == 0.5


@pytest.mark.parametrize("stated", [1.0, 3.0])
def test_a_wrong_duration_neither_cuts_nor_passes(tmp_path, stated):
    make_corpus(tmp_path, [2.0])
    path = write_jsonl(tmp_path / "m.jsonl", [{"id": "x", "audio": "0.wav", "duration": stated}])
    with pytest.raises(wf.Error, match=rf"m\.jsonl:1: row 'x': the duration is {stated:g} s, but .* lasts 2\.00 s"):
        wf.open(path)[0].audio()
    assert len(wf.open(path, columns={"duration": None})[0].audio()) == 32_000


def test_the_error_of_a_cut_ogg_names_its_row(tmp_path):
    soundfile.write(tmp_path / "a.ogg", noise(8), 16_000)
    os.truncate(tmp_path / "a.ogg", (tmp_path / "a.ogg").stat().st_size // 2)
    with pytest.raises(wf.Error, match=r"row 'a\.ogg': .* is truncated"):
        wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.ogg", "duration": 8}]))[0].audio()


def test_the_root_is_chosen_once(tmp_path, monkeypatch):
    make_corpus(tmp_path / "work", [0.1, 0.1, 0.1])
    make_corpus(tmp_path / "given", [0.2])
    path = make_corpus(tmp_path / "home", [0.3, 0.3, 0.3], state_durations=False)
    monkeypatch.chdir(tmp_path / "work")
    assert wf.open(path, root="../given")[0].duration == 0.2
    (tmp_path / "home/2.wav").unlink()
    corpus = wf.open(path)
    assert corpus[0].duration == 0.3
    with pytest.raises(wf.Error, match=r"home/2\.wav does not exist"):
        corpus[2].audio()
    (tmp_path / "home/0.wav").unlink()
    (tmp_path / "home/1.wav").unlink()
    corpus = wf.open(path)
    monkeypatch.chdir(tmp_path)
    assert len(corpus[2].audio()) == 1600


def test_a_row_without_audio_says_how_to_name_it(tmp_path):
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"clip": "a.wav"}]))
    with pytest.raises(wf.Error, match=r"m\.jsonl:1: .*no audio.*'clip'.*columns="):
        corpus[0].audio()
