"""Token counts are computed once, and are never stale."""

from helpers import write_jsonl

import wavefeed as wf
from wavefeed.tables import mapper

CALLS = []


class Words:
    def __init__(self, times=1):
        self.times = times

    def encode(self, text):
        CALLS.append(text)
        return [0] * (self.times * len(text.split()))


def counts(corpus, tokenizer):
    return wf.tasks.ASR(tokenizer=tokenizer).costs(corpus)[1]().tolist()


def test_counts_are_kept_for_their_texts_and_tokenizer(tmp_path):
    path = write_jsonl(tmp_path / "m.jsonl", [{"id": str(n), "text": "a " * (n % 7)} for n in range(500)])
    expected = [n % 7 for n in range(500)]
    assert counts(wf.open(path), Words()) == expected
    CALLS.clear()
    assert counts(wf.open(path), Words()) == expected
    assert len(CALLS) < 10
    assert counts(wf.open(path), Words(2)) == [2 * count for count in expected]
    assert counts(wf.open(path)[::-1], Words()) == expected[::-1]
    edited = wf.open(path).with_columns(text=lambda row: row["text"] + "b" * (row.id == "1"))
    assert counts(edited, Words()) == [0, 2, *expected[2:]]


def test_counting_in_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(mapper, "_WORTH_WORKERS_SECONDS", 0)
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"text": "ab" * (n % 9)} for n in range(30_000)]))
    assert counts(corpus, wf.text.CharTokenizer(["a", "b"])) == [2 * (n % 9) for n in range(30_000)]
