"""A shuffled loader does not train on a corpus's test split, unless the user has chosen that."""

import pytest
import soundfile
from helpers import Draws, ids_of, noise, write_jsonl, write_tar

import wavefeed as wf

SPLITS = ["train-clean-100", "dev-clean", "test-clean"]


def clip(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(0.1), 16_000)
    return path


def librispeech(top):
    for speaker, split in enumerate(SPLITS):
        folder = clip(top / split / f"{speaker}/1/{speaker}-1-0.flac").parent
        (folder / f"{speaker}-1.trans.txt").write_text(f"{speaker}-1-0 HI\n")
    return top


def folders(top):
    for split in SPLITS:
        clip(top / split / "a.wav")
    return top


def manifests(top):
    return [
        write_jsonl(top / f"{split}.jsonl", [{"audio": clip(top / f"{n}.wav").name}]) for n, split in enumerate(SPLITS)
    ]


def shards(top):
    data = clip(top / "a.wav").read_bytes()
    return [write_tar(top / f"{split}-0.tar", {f"{n}.wav": data}) for n, split in enumerate(SPLITS)]


def column(top):
    return write_jsonl(
        top / "m.jsonl", [{"audio": clip(top / f"{split}.wav").name, "split": split} for split in SPLITS]
    )


def rows_of(corpus, **options):
    return len(ids_of(wf.Loader(corpus, Draws(), batch_rows=4, workers=0, **options)))


@pytest.mark.parametrize("written", [librispeech, folders, manifests, shards, column])
def test_the_user_must_choose(tmp_path, written):
    source = written(tmp_path)
    corpus = wf.open(source)
    for call in (
        lambda: rows_of(corpus),
        lambda: rows_of(corpus, steps=1),
        lambda: rows_of(wf.mix({"all": corpus, "other": wf.open([{"id": "a", "duration": 1}])})),
        lambda: wf.Plan(corpus, batch_rows=1),
    ):
        with pytest.raises(wf.Error, match=r"would train on held-out rows.*split='train"):
            call()
    assert rows_of(corpus, shuffle=False) == rows_of(corpus.with_columns(split=None)) == 3
    assert rows_of(corpus.filter(lambda row: "test" not in row["split"])) == 2
    assert rows_of(wf.open(source, split="train")) == 1
    assert rows_of(wf.open(source, split="train") + wf.open(source, split="test")) == 2
