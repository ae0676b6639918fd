import os
import pickle
from collections import Counter, OrderedDict
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import Numbers, assert_equal, assert_rows_stand_alone, only_batch
from task_inputs import BPE, LINES, META, TIMED, caption_corpus, stored
from tokenizer_kinds import KINDS, assert_supervised, tokenizer_of

import wavefeed as wf
from wavefeed.tasks import Captioning


@pytest.fixture
def make(tmp_path):
    return partial(caption_corpus, tmp_path)


def test_the_batch(make, tmp_path):
    task = Captioning(Numbers(), feature_folder=tmp_path, template="5 <SpeechHere> 6", slots=2, audio_token_id=0)
    batch = only_batch(make({"caption": "7 8"}, {"caption": ["9"]}), task)
    assert_equal(batch["input_ids"], [[1, 5, 0, 0, 6, 7, 8, 2], [1, 5, 0, 0, 6, 9, 2, 2]])
    assert_equal(batch["labels"], [[-100] * 5 + [7, 8, 2], [-100] * 5 + [9, 2, -100]])
    assert_equal(batch["attention_mask"], [[1] * 8, [1] * 7 + [0]])
    assert_equal(batch["audio_mask"], [[0, 0, 1, 1, 0, 0, 0, 0]] * 2, torch.bool)
    assert_equal(batch["speech"], np.concatenate([stored(5)["speech"], stored(4)["speech"]]), torch.float16)
    assert_equal(batch["audio"][1], np.pad(stored(4)["audio"][0], ((0, 1), (0, 0))), torch.float16)
    assert_equal(batch["audio_lengths"], [5, 4])
    assert_equal(batch["audio_attention_mask"], [[1] * 5, [1] * 4 + [0]])


@pytest.mark.parametrize("kind", KINDS)
def test_exactly_the_caption_is_supervised(make, tmp_path, kind):
    corpus, task = (
        make({"caption": "the lazy dog"}, {"caption": "fox"}),
        Captioning(tokenizer_of(kind), feature_folder=tmp_path),
    )
    batch = only_batch(corpus, task)
    for row, labels in zip(corpus, batch["labels"], strict=True):
        assert_supervised(tokenizer_of(kind), labels, row["caption"])
    assert batch["audio_mask"].sum(1).tolist() == [88, 88]
    assert_rows_stand_alone(corpus, task, ["input_ids", "labels", "audio_mask", "attention_mask", "speech", "audio"])


def test_the_template_and_generation(make, tmp_path):
    batch = only_batch(make({}), Captioning(tokenizer_of(BPE), feature_folder=tmp_path, generate=True))
    text = tokenizer_of(BPE).decode(batch["input_ids"][~batch["audio_mask"]])
    assert (text, "labels" in batch) == ("USER: <Speech></Speech> Describe the music in detail.\nASSISTANT:\n", False)


def test_timed_captions_and_the_placeholder_in_a_caption(make, tmp_path):
    corpus = make({"caption": LINES + " <SpeechHere>", "meta": META})
    batch = only_batch(corpus, Captioning(tokenizer_of(BPE), feature_folder=tmp_path, timed=True))
    assert_supervised(tokenizer_of(BPE), batch["labels"][0], TIMED + " <SpeechHere>")


def test_captions_are_drawn_by_length_within_the_budget(make, tmp_path):
    corpus = make(*[{"caption": ["3", "", "4 4", "5 5  5"]}] * 50)
    task = Captioning(Numbers(), feature_folder=tmp_path, slots=5)
    loader = wf.Loader(corpus, task, batch_tokens=100, workers=0)
    batches = [batch for _ in range(40) for batch in loader]
    assert max(batch["input_ids"].numel() for batch in batches) == 100
    drawn = Counter(first for batch in batches for first in batch["labels"][:, 6].tolist())
    assert [drawn[token] / 2000 for token in (3, 4, 5)] == pytest.approx([0.1, 0.3, 0.6], abs=0.03)


def test_rows_without_a_duration_batch_by_rows_or_stored_length(make, tmp_path):
    corpus = make(*[{"caption": "3"}] * 12)
    task = Captioning(Numbers(), feature_folder=tmp_path, arrays=["audio"])
    assert len(list(wf.Loader(corpus, task, batch_rows=5, workers=0))) == 3
    with pytest.raises(wf.Error, match="no length in seconds"):
        wf.Loader(corpus, task, batch_seconds=5)
    task = Captioning(Numbers(), feature_folder=tmp_path, arrays=["audio"], frame_rate=2)
    assert max(batch["audio"][..., 0].numel() for batch in wf.Loader(corpus, task, batch_seconds=5, workers=0)) == 10


def test_from_raw_audio(manifest):
    batch = only_batch(wf.open(manifest)[:2], Captioning(tokenizer_of(BPE), features=wf.features.Fbank()))
    assert (batch["speech"].shape, batch["speech_attention_mask"].sum(1).tolist()) == ((2, 32, 80), [18, 32])
    assert_supervised(tokenizer_of(BPE), batch["labels"][1], "ab c")


ARRAYS = {
    "speech": np.asfortranarray(stored(5)["speech"][0]),
    "audio": stored(5)["audio"].transpose(0, 2, 1).astype(">f4"),
}


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        *(
            (
                ".pkl",
                lambda path, p=p: path.write_bytes(
                    pickle.dumps(OrderedDict(ARRAYS, n=[np.int64(1), np.str_("é"), {2}]), p)
                ),
            )
            for p in (2, 3, 4, 5)
        ),
        (".npz", lambda path: np.savez(path, **ARRAYS)),
        (
            ".safetensors",
            lambda path: safetensors.numpy.save_file({k: v.astype("f4", order="C") for k, v in ARRAYS.items()}, path),
        ),
    ],
)
def test_every_kind_of_feature_file(make, tmp_path, suffix, write):
    corpus = make({"caption": "3"})
    write(tmp_path / f"c0{suffix}")
    batch = only_batch(corpus, Captioning(Numbers(), feature_folder=tmp_path))
    np.testing.assert_array_equal(batch["speech"][0], ARRAYS["speech"])
    np.testing.assert_array_equal(batch["audio"], ARRAYS["audio"])


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_pickle_of_anything_else_is_refused_without_running(make, tmp_path):
    corpus, ran = make({"caption": "3"}), str(tmp_path / "ran")
    for extra in [
        Runs(os.mkdir, (ran,)),
        Runs(np.save, (ran, 1)),
        Runs(eval, (f"open({ran!r}, 'w')",)),
        np.array([Runs(os.mkdir, (ran,))]),
        np.array([None]),
        torch.ones(1),
    ]:
        (tmp_path / "c0.pkl").write_bytes(pickle.dumps(stored(5) | {"extra": extra}))
        with pytest.raises(wf.Error, match=r"row 'c0': .*c0\.pkl cannot be read"):
            only_batch(corpus, Captioning(Numbers(), feature_folder=tmp_path))
    np.savez(tmp_path / "c0.npz", speech=np.array([Runs(os.mkdir, (ran,))]))
    with pytest.raises(wf.Error, match=r"c0\.npz cannot be read"):
        only_batch(corpus, Captioning(Numbers(), feature_folder=tmp_path))
    assert not list(tmp_path.glob("ran*"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(stored(5))[:-9], "cannot be read"),
        (pickle.dumps({"speech": np.ones((2, 2))}), "has no array 'audio'"),
        (pickle.dumps(stored(5) | {"audio": np.ones((2, 2, 2))}), "shaped"),
        (pickle.dumps(stored(5) | {"audio": np.full((2, 2), np.inf)}), "infinite"),
    ],
    ids=range(4),
)
def test_bad_feature_files(make, tmp_path, content, cause):
    corpus = make({"caption": "3"})
    (tmp_path / "c0.pkl").write_bytes(content)
    with pytest.raises(wf.Error, match=f"row 'c0': .*{cause}"):
        only_batch(corpus, Captioning(Numbers(), feature_folder=tmp_path))


@pytest.mark.parametrize(
    ("row", "timed", "cause"),
    [
        ({"caption": []}, False, "caption is empty"),
        ({"caption": [1]}, False, "must be text"),
        ({"caption": "3 " * 1959}, False, "2049 tokens, but the limit is 2048"),
        ({"caption": "3", "id": "x/../../c0"}, False, "leads out of the feature folder"),
        ({"caption": "3", "id": "/c0"}, False, "leads out of the feature folder"),
        ({"caption": "3", "id": "absent"}, False, "has no absent"),
        ({"caption": "a, b", "meta": META}, True, "1 lines for 2 clips"),
        ({"caption": "a, b\nno comma", "meta": META}, True, "'no comma' has no comma"),
        ({"caption": "a, b"}, True, "needs `meta`"),
    ],
    ids=range(9),
)
def test_faults_name_the_row(make, tmp_path, row, timed, cause):
    with pytest.raises(wf.Error, match=rf"data\.json:2: row '.*': .*{cause}"):
        only_batch(make(row), Captioning(Numbers(), feature_folder=tmp_path, timed=timed))
