"""A user's task can do whatever ours do, and a user's subclass is never bypassed."""

import ast
import inspect
import re
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch
from helpers import Numbers, assert_same_batches, noise, only_batch, table_of

import wavefeed as wf
from benchmarks.own_task import labelled_asr
from wavefeed.augment import Crop, Gain, SpecAugment, Speed
from wavefeed.features import Fbank, LogMel, WhisperMel

Labelled = labelled_asr()  # the source of ASR outside the package, with a label and a limit added
LETTERS = wf.text.CharTokenizer([" ", "a", "b", "c"])


@pytest.fixture
def corpus(manifest):
    return wf.open(manifest).with_columns(label=lambda row: int(row.id[1:]))


def without_labels(batches):
    for batch in batches:
        assert batch.pop("label").tolist() == [int(key[1:]) for key in batch.ids]
    return batches


def test_asr_is_written_from_public_names_alone():
    source = inspect.getsource(inspect.getmodule(wf.tasks.ASR))
    imports = [
        ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert [line for line in imports if "wavefeed" in line] == ["import wavefeed as wf"]
    for name, inner in re.findall(r"\bwf\.(\w+)(?:\.(\w+))?", source):
        assert name in wf.__all__
        assert not inner or inner in getattr(getattr(wf, name), "__all__", [inner])
    assert not re.findall(r"(?<!\bself)\._\w", source)


def test_the_copy_gives_the_same_batches_and_its_workers_import_no_torch(corpus):
    options = {"tokenizer": LETTERS, "features": Fbank(), "augment": [Speed(), Gain(), SpecAugment()]}
    budget = {"batch_seconds": 3, "batch_tokens": 40}
    watched = corpus.with_columns(label=lambda row: -1 if "torch" in sys.modules else row["label"])
    with wf.Loader(watched, Labelled(**options), workers=1, **budget) as loader:
        batches = without_labels(list(loader))
    expected = list(wf.Loader(corpus, wf.tasks.ASR(**options), workers=0, **budget))
    assert_same_batches(batches, expected)
    assert [batch.num_targets for batch in batches] == [batch.num_targets for batch in expected]
    assert max(batch["text"].numel() for batch in batches) <= 40


def test_the_copy_gets_planned_speeds(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(30, rate=100), 100)  # so few samples that a whole epoch is quick
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 12_000).clip(1, 30).round(2)
    corpus = table_of(tmp_path / "t.jsonl", seconds, audio=lambda n: "a.wav", start=lambda n: 0, label=lambda n: 0)
    loader = wf.Loader(corpus, Labelled(rate=100, augment=[Speed()]), batch_seconds=100, workers=0)
    batches = list(loader)
    real = sum(int(batch["speech_lengths"].sum()) for batch in batches)
    assert 1 - real / sum(batch["speech"].numel() for batch in batches) < 0.015
    assert max(batch["speech"].numel() for batch in batches) <= 100 * 100
    lengths = (
        (row.duration, int(n)) for batch in batches for row, n in zip(batch.rows, batch["speech_lengths"], strict=True)
    )
    assert Counter(round(100 * duration / n, 1) for duration, n in lengths) == dict.fromkeys([0.9, 1.0, 1.1], 4000)


def test_the_copy_gets_limits(corpus):
    task = Labelled(tokenizer=LETTERS)
    task.most_tokens = 10
    with pytest.raises(wf.Error, match=r"row 'u4': it has 13 tokens, but the limit is 10.* 8 of 40"):
        wf.Loader(corpus, task, batch_rows=4)
    with pytest.warns(UserWarning, match="Dropped 8 of 40 rows, which have over 10 tokens"):
        kept = task.within_limits(corpus)
    assert only_batch(kept, task, workers=0)["text"].shape == (32, 10)


def test_the_copy_reads_prepared_features(corpus, tmp_path):
    prepared = wf.prepare(corpus[:6], Fbank(), tmp_path, workers=0).with_columns(audio=None)
    batch = only_batch(prepared, Labelled(features=Fbank(lfr=(7, 6))), workers=0)
    expected = only_batch(corpus[:6], wf.tasks.ASR(features=Fbank(lfr=(7, 6))), workers=0)
    assert_same_batches(without_labels([batch]), [expected])
    with pytest.raises(wf.Error, match="prepared with n_mels=80"):
        wf.Loader(prepared, Labelled(features=Fbank(n_mels=40)), batch_rows=2)


def test_the_copy_takes_features_on(corpus):
    task = Labelled(features=Fbank(), augment=[SpecAugment()])
    (batch,) = without_labels([only_batch(corpus, task, features_on="cpu", workers=0)])
    torch.testing.assert_close(batch["speech"], only_batch(corpus, task, workers=0)["speech"], atol=2e-3, rtol=0)


class Pair(wf.Task):
    """Two inputs with different features, one of them nested."""

    def __init__(self, misuse=lambda frames: frames):
        self.source = wf.AudioInput(features=Fbank(), augment=[Speed()])
        self.target = wf.AudioInput(features=LogMel(n_mels=20))
        self.misuse = misuse

    def example(self, row, rng):
        return self.source.read(row, rng), self.target.read(row, rng, row.clip().part(0, 0.1))

    def collate_arrays(self, examples):
        sources, targets = zip(*examples, strict=True)
        target, _ = self.target.collate(targets, value=-7, multiple=4, time_last=True)
        return {"source": self.misuse(self.source.collate(sources)[0]), "more": [{"target": target}]}


def test_several_inputs_are_finished_wherever_they_stand(corpus):
    on_device, plain = (only_batch(corpus[:5], Pair(), workers=0, **own) for own in ({"features_on": "cpu"}, {}))
    assert plain["more"][0]["target"].shape == (5, 20, 8)
    torch.testing.assert_close(dict(on_device), dict(plain), atol=2e-3, rtol=0)


@pytest.mark.parametrize("misuse", [lambda frames: frames * 2, lambda frames: frames[:, 0], np.exp])
def test_features_that_do_not_exist_yet_cannot_be_used(corpus, misuse):
    with pytest.raises(wf.Error, match="after_features"):
        only_batch(corpus[:2], Pair(misuse), features_on="cpu", workers=0)


def test_a_task_plans_variants_of_its_own(tmp_path):
    class Repeated(wf.Task):
        def example(self, row, rng):
            return np.ones(int(row.duration) * (1 + row.variant))

        def collate_arrays(self, examples):
            return {"x": wf.pad(examples)}

        def costs(self, corpus):
            return 2 * corpus.durations, None

        def variant_costs(self, corpus):
            return [(times * corpus.durations, None) for times in (1, 2)]

    batches = list(wf.Loader(table_of(tmp_path / "t.jsonl", [5] * 120), Repeated(), batch_seconds=30, workers=0))
    assert Counter(tuple(batch["x"].shape) for batch in batches) == {(6, 5): 10, (3, 10): 20}


class Head(wf.Task):
    def example(self, row, rng):
        return row.audio()[:100]

    def collate(self, examples):
        return {"x": np.stack(examples), "nested": [np.arange(3)[::-1]], "names": np.array(["a"])}


def test_arrays_from_collate_stay_arrays_unless_they_go_to_a_device(corpus):
    assert isinstance(only_batch(corpus[:2], Head(), workers=0)["x"], np.ndarray)
    batch = only_batch(corpus[:2], Head(), workers=0, device="meta")
    assert (batch["x"].device.type, batch["nested"][0].device.type, batch["names"][0]) == ("meta", "meta", "a")


def test_a_task_without_either_collate_is_refused(corpus):
    class Half(wf.Task):
        def example(self, row, rng):
            return 0

    with pytest.raises(wf.Error, match="Half must define collate_arrays or collate"):
        wf.Loader(corpus, Half(), batch_rows=1)


def test_an_array_that_a_worker_would_write_over_is_refused(corpus):
    class Keeping(wf.Task):
        def example(self, row, rng):
            return row.audio()

        def collate_arrays(self, examples):
            self.first = getattr(self, "first", None) or [wf.pad(examples)[0]]
            return {"first": self.first[0].copy()}

    with wf.Loader(corpus, Keeping(), batch_rows=8, workers=1) as loader, pytest.raises(wf.Error, match="Keep a copy"):
        next(iter(loader))


def test_a_subclass_counts_its_targets_in_tensors(corpus):
    class Frames(wf.tasks.ASR):
        def count_targets(self, batch):
            return batch["speech_lengths"].long().sum().item()

    assert only_batch(corpus[:1], Frames(), workers=0).num_targets == 3200


class Doubled(Fbank):
    def __call__(self, samples):
        return 2 * super().__call__(samples)


def test_an_extractors_own_call_is_used_by_tasks_and_by_prepare(corpus, tmp_path):
    rows = corpus[:1]
    expected = 2 * Fbank()(rows[0].audio())
    prepared = wf.prepare(rows, Doubled(), tmp_path, workers=0)
    for source, task in [(rows, Doubled()), (prepared, Doubled()), (prepared, None)]:
        assert torch.equal(only_batch(source, wf.tasks.ASR(features=task), workers=0)["speech"][0], expected)
    with pytest.raises(wf.Error, match="features_on="):
        wf.Loader(rows, wf.tasks.ASR(features=Doubled()), batch_rows=1, features_on="cpu")


def test_a_subclass_of_whispers_features_keeps_its_window(corpus):
    class Negated(WhisperMel):
        def __call__(self, samples, rng=None):
            return -super().__call__(samples, rng)

    own, plain = (only_batch(corpus[:2], wf.tasks.ASR(features=kind()), workers=0) for kind in (Negated, WhisperMel))
    assert torch.equal(own["speech"], -plain["speech"])
    assert torch.equal(own["speech_lengths"], plain["speech_lengths"])


def test_an_extractor_of_any_class_says_its_rate_and_its_frames(corpus):
    class Blocks:
        rate = 8000

        def frame_count(self, samples):
            return samples // 100

        def __call__(self, samples):
            return samples[: len(samples) // 100 * 100].reshape(-1, 100)

    assert only_batch(corpus[:1], wf.tasks.ASR(features=Blocks()), workers=0)["speech"].shape == (1, 16, 100)
    assert wf.AudioInput(features=Blocks()).most_frames(np.array([0.2, 1.01])).tolist() == [16, 80]
    Blocks.frame_count = lambda self, samples: 1
    with pytest.raises(wf.Error, match="frame_count gives 1"):
        only_batch(corpus[:1], wf.tasks.ASR(features=Blocks()), workers=0)


@pytest.mark.parametrize(
    ("base", "arguments", "features"),
    [(Speed, (), None), (Crop, (0.1,), None), (Gain, (), None), (SpecAugment, (), Fbank())],
)
def test_an_augmentations_own_call_is_used(corpus, base, arguments, features):
    class Negated(base):
        def __call__(self, *given):
            return -super().__call__(*given)

    def batches(kind):
        task = wf.tasks.ASR(features=features, augment=[kind(*arguments)])
        rows = corpus.filter(max_seconds=0.6).with_columns(text=None)  # too short for Crop to decode only a part
        return list(wf.Loader(rows, task, batch_seconds=3, workers=0))

    for own, plain in zip(batches(Negated), batches(base), strict=True):
        assert torch.equal(own["speech"], -plain["speech"])


def test_a_function_says_what_it_does_in_attributes(corpus):
    def head(samples, rate, rng):
        return samples[: rate // 10]

    def flipped(frames, rng):
        return frames[:, ::-1]

    head.crop_seconds = 0.1
    flipped.on_frames = True
    task = wf.tasks.ASR(features=Fbank(), augment=[flipped, head])
    (batch,) = wf.Loader(corpus[:10].with_columns(text=None), task, batch_seconds=1, workers=0)
    assert torch.equal(batch["speech"][0], Fbank()(batch.rows[0].audio()[:1600]).flip(1))
    with pytest.raises(wf.Error, match="Crop would cut"):
        wf.Loader(corpus, task, batch_seconds=1)
    with pytest.raises(wf.Error, match="features_on="):
        wf.Loader(corpus.with_columns(text=None), task, batch_seconds=1, features_on="cpu")


def test_a_subclass_of_codec_tts_has_its_own_delay():
    class Undelayed(wf.tasks.CodecTTS):
        def delay(self, codes):
            return torch.tensor(codes).T

    rows = wf.open([{"text": "3", "caption": "4", "codes": [[5, 6], [7, 8]]}])
    assert only_batch(rows, Undelayed(Numbers()), workers=0)["labels"].tolist() == [[[5, 7], [6, 8]]]
