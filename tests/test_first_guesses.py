"""What people try before they read the manual works, or says what to do."""

import pickle
import re

import numpy as np
import pytest
import transformers
from helpers import Draws, assert_same_batches, make_corpus
from omegaconf import OmegaConf
from stand_ins import Numbers
from typer.testing import CliRunner

import wavefeed as wf
from wavefeed import cli


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(make_corpus(tmp_path_factory.mktemp("guesses"), [0.5, 0.6, 0.7]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda corpus: wf.Loader(corpus, Draws(), batch_size=8), "Loader has no option batch_size=. Use batch_rows="),
        (lambda corpus: wf.Loader(corpus, batch_rows=8, num_workers=2), "Use workers="),
        (lambda corpus: wf.Loader(corpus, Draws(), max_duration=200), "Use batch_seconds="),
        (lambda corpus: wf.Loader(corpus, Draws(), batch_second=200), "Did you mean 'batch_seconds'"),
        (lambda corpus: wf.Plan(corpus, batch_size=8), "Use batch_rows="),
        (lambda corpus: corpus.filter(max_duration=20), "Use max_seconds="),
        (lambda corpus: wf.open(corpus, sampling_rate=8000), "give the task rate="),
        (lambda corpus: wf.mix([corpus], probabilities=[1]), "Use weights="),
        (lambda corpus: corpus[1.5], "a position, an id, a slice or a list"),
    ],
)
def test_another_librarys_option_names_ours_and_is_still_a_type_error(path, call, message):
    with pytest.raises(wf.Error, match=message) as caught:
        call(wf.open(path))
    assert isinstance(caught.value, TypeError)


def test_another_librarys_method_names_ours(path):
    with pytest.raises(AttributeError, match="Use with_columns"):
        wf.open(path).map(len)
    with pytest.raises(AttributeError, match="Did you mean 'Loader'"):
        wf.DataLoader()


def test_features_that_make_whole_batches_are_refused(path):
    with pytest.raises(wf.Error, match=r"Use wavefeed\.tasks\.Processor"):
        wf.tasks.ASR(features=transformers.SeamlessM4TFeatureExtractor())
    with pytest.raises(wf.Error, match="an array of frames for one clip, not dict"):
        next(
            iter(
                wf.Loader(wf.open(path), wf.tasks.ASR(features=lambda samples: {"x": samples}), batch_rows=2, workers=0)
            )
        )


def spoken(corpus, **options):
    return wf.Loader(corpus, wf.tasks.ASR(**options), batch_rows=3, workers=0)


def with_codes(corpus, task):
    return wf.Loader(corpus.with_columns(codes=lambda row: [[1, 2, 3]] * 2, caption="4"), task, batch_rows=3, workers=0)


WITH_LISTS = {
    "open": lambda path, of: spoken(
        wf.open(of([path, path]), columns=of({"text": "text"}), storage_options=of({"a": {"b": [1]}}))
    ),
    "rows": lambda path, of: spoken(
        wf.open(of([{"audio": str(wf.open(path)[0].clip().location), "tags": ["a"], "more": {"b": 1}}]))
    ),
    "columns": lambda path, of: spoken(wf.open(of({"audio": [str(wf.open(path)[0].clip().location)]}))),
    "mix": lambda path, of: spoken(wf.mix({"a": wf.open(path), "b": wf.open(path)}, of({"a": 1, "b": 2}))),
    "split": lambda path, of: spoken(wf.open(path).split(of([2, 1]))[0].sort(of(["id"])).select(of([1, 0]))),
    "chunks": lambda path, of: spoken(wf.open(path).with_columns(x=1).chunks(0.3, whole=of(["x"]))),
    "features": lambda path, of: spoken(wf.open(path), features=wf.features.Fbank(lfr=of([7, 6]))),
    "gain": lambda path, of: spoken(
        wf.open(path), augment=[wf.augment.Gain(db=of([-3, 3])), wf.augment.Loudness(of([-30, -20]))]
    ),
    "speed": lambda path, of: spoken(wf.open(path), augment=[wf.augment.Speed(of([0.9, 1.1]))]),
    "noise": lambda path, of: spoken(wf.open(path), augment=[wf.augment.Noise(wf.open(path), snr=of([5, 9]))]),
    "characters": lambda path, of: spoken(
        wf.open(path), tokenizer=wf.text.CharTokenizer(of(["<unk>", *"abcdefghijklmnopqrstuvwxyz 0123456789"]))
    ),
    "delays": lambda path, of: with_codes(
        wf.open(path), wf.tasks.CodecTTS(Numbers(), delays=of([0, 2]), eos_id=8, bos_id=9)
    ),
    "prompt": lambda path, of: with_codes(
        wf.open(path),
        wf.tasks.CodecLM(
            Numbers(), prompt=of([1, "{text}"]), answer=of(["{codes}", 2]), first_code_id=10, codebook_size=8
        ),
    ),
}


@pytest.mark.parametrize("name", WITH_LISTS)
def test_lists_and_dicts_from_hydra_give_the_same_batches(path, name):
    plain, from_hydra = (WITH_LISTS[name](path, of) for of in (lambda value: value, OmegaConf.create))
    batches = list(plain)
    assert_same_batches(list(from_hydra), batches)
    assert pickle.dumps(from_hydra.state_dict()) == pickle.dumps(plain.state_dict())


def test_a_measures_key_may_come_from_hydra(path):
    lengths = wf.open(path).measure(wf.Row.text, len, key=OmegaConf.create(["characters", {"version": 1}]))
    assert np.array_equal(lengths, [len(row["text"]) for row in wf.open(path)])


@pytest.mark.parametrize("command", ["demo", "ls", "stats", "check", "prepare", "pack", "bench"])
def test_a_commands_help_has_an_example_and_no_names_of_types(command):
    text = CliRunner().invoke(cli.app, [command, "--help"]).output
    assert f"Examples:\n    wavefeed {command}" in text
    assert not re.search(r"--[\w-]+ +<", text)
    assert "<bool>" not in text


def test_a_warning_names_the_users_line(path):
    with pytest.warns(UserWarning, match="Dropped 1 of 1 rows") as caught:
        Draws().within_limits(wf.open([{"id": "a", "duration": 2}]), batch_seconds=1)
    assert caught[0].filename == __file__
