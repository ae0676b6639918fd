"""on_error="skip": nothing is lost uncounted, and ranks stay in step."""

from functools import partial

import pyarrow.compute as pc
import pytest
from helpers import Draws, assert_same_batches, ids_of, make_corpus, on_ranks, table_of, write_jsonl
from stand_ins import Fussy

import wavefeed as wf

BAD = {"u3", "u10", "u11", "u12"}


def damaged(folder, *, state_durations=True):
    manifest = make_corpus(folder, [0.2 + 0.01 * n for n in range(20)], state_durations=state_durations)
    (folder / "3.wav").write_bytes(b"not audio")
    for n in (10, 11, 12):
        (folder / f"{n}.wav").unlink()
    return manifest


@pytest.mark.parametrize("state_durations", [True, False])
@pytest.mark.parametrize("world_size", [1, 3, 25])
def test_each_bad_row_is_counted_once_an_epoch(tmp_path, caplog, state_durations, world_size):
    corpus = wf.open(damaged(tmp_path, state_durations=state_durations))
    options = {"batch_seconds": 0.8, "workers": 0, "on_error": "skip", "world_size": world_size}
    loaders = [wf.Loader(corpus, wf.tasks.ASR(), rank=rank, **options) for rank in range(world_size)]
    for _ in range(2):
        caplog.clear()
        ranks = [list(loader) for loader in loaders]
        batches = [batch for own in ranks for batch in own]
        assert {len(own) for own in ranks} == {len(loaders[0])}
        assert sorted(ids_of(batches)) == sorted({row.id for row in corpus} - BAD)
        assert all(len(b["speech"]) == len(b.rows) > 0 and bool(b.num_targets) != b.filler for b in batches)
        skipped = [row for loader in loaders for row in loader.skipped]
        assert sorted(row.id for row in skipped) == sorted(BAD)
        assert "train.jsonl:11: row 'u10'" in dict(skipped)["u10"]
        assert "does not exist" in dict(skipped)["u10"]
        assert sorted(record.getMessage().partition(": ")[2] for record in caplog.records) == sorted(
            dict(skipped).values()
        )


def test_the_default_is_to_raise(tmp_path):
    with pytest.raises(wf.Error, match=r"row 'u1[012]'"):
        list(wf.Loader(wf.open(damaged(tmp_path)), wf.tasks.ASR(), batch_seconds=1, shuffle=False, workers=0))


def test_whole_batches_are_bad_with_any_workers_and_after_a_resume(tmp_path):
    task = Fussy(lambda n: 4 <= n < 12 or n in (1, 19))
    make = partial(wf.Loader, table_of(tmp_path / "u", [1] * 20), task, batch_rows=4, shuffle=False, on_error="skip")
    whole = list(loader := make(workers=0))
    assert [batch.filler for batch in whole] == [False, True, True, False, False]
    assert [batch.num_targets for batch in whole] == [3, 0, 0, 4, 3]
    assert loader.skipped[0].cause.endswith("u:2: row 'u1': ZeroDivisionError: too fussy")
    with make(workers=2) as loader:
        assert_same_batches(list(loader), whole)
    first, state = on_ranks(partial(make, workers=0), 1, steps=2)
    assert_same_batches(first + on_ranks(partial(make, workers=0), 1, state)[0], whole)


def test_passing_the_budget_raises_before_that_batch(tmp_path):
    make = partial(
        wf.Loader, table_of(tmp_path / "u", [1] * 400), batch_rows=4, shuffle=False, workers=0, on_error="skip"
    )
    exact = make(Fussy(lambda n: n % 100 == 1), max_skipped=4)
    assert [len(ids_of(exact)) for _ in range(2)] == [396, 396]
    loader = make(Fussy(lambda n: n % 100 == 1), max_skipped=3)
    with pytest.raises(wf.Error, match=r"(?s)row 'u301'.*4 bad rows.*max_skipped=3"):
        list(loader)
    assert (loader.state_dict()["consumed"], len(loader.skipped)) == (300, 3)
    with pytest.raises(wf.Error, match="max_skipped=100"):
        list(make(Fussy(lambda n: n % 2)))
    with pytest.raises(wf.Error, match=r"(?s)too fussy.*so are all 256 rows"):
        list(make(Fussy(lambda n: True)))
    with pytest.raises(wf.Error, match="has no effect without on_error"):
        make(Draws(), on_error="raise", max_skipped=1)


def test_rows_whose_tokens_cannot_be_counted_in_a_mixture(tmp_path):
    broken = wf.open(damaged(tmp_path / "a", state_durations=False))
    texts = wf.open(make_corpus(tmp_path / "b", [0.3] * 6)).join(
        {"id": ["u1", "u4"], "text": [None, "?"]}, missing="keep"
    )
    corpus = wf.mix([broken, texts.with_columns(id=lambda row: f"t{row.id}")], temperature=1.0001, until="all")
    task = wf.tasks.ASR(tokenizer=wf.text.CharTokenizer(["a", "b", "c", " "]))
    loader = wf.Loader(corpus, task, batch_tokens=30, batch_seconds=2, workers=0, on_error="skip")
    assert len(ids_of(loader)) == 20
    assert {row.id for row in loader.skipped} == BAD | {"tu1", "tu4"}


def test_many_rows_without_text_are_found_in_one_pass(tmp_path):
    class Counted(wf.tasks.ASR):
        passes = 0

        def costs(self, corpus):
            self.passes += 1
            return super().costs(corpus)

    corpus = table_of(tmp_path / "u", [1] * 3000, text=lambda n: None if n % 3 else "a")
    wf.Loader(corpus[1:], task := Counted(), batch_tokens=9, on_error="skip")
    assert task.passes == 2


def test_bad_lines_of_a_manifest(tmp_path):
    lines = ['{"id": "a", "duration": 1}', "{oops", '{"id": "b", "duration": -1}', '{"id": ["c"]}', "", "[]"]
    lines += ['{"id": "d", "text": "\\ud800"}', '{"id": 1.50, "duration": 2}']
    (path := tmp_path / "m.jsonl").write_text("\n".join(lines))
    with pytest.warns(
        UserWarning, match=r"(?s)bad rows skipped: 5\..*:2: bad JSON.*:3: row 'b'.*:4: .*:6: .*:7: .*half"
    ):
        assert [(row.id, row.duration) for row in wf.open(path, on_error="skip")] == [("a", 1), ("1.50", 2)]
    with pytest.raises(wf.Error, match=":2: bad JSON"):
        wf.open(path)
    with pytest.raises(wf.Error, match="All 2 rows are bad"):
        wf.open(write_jsonl(path, [{"duration": "x"}] * 2), on_error="skip")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("wav.scp", "a a.wav\nb\nc c.wav"),
        ("metadata.csv", "a|x\nb|y|z\nc|x"),
        ("t.tsv", ".\na\t1\tt\t1\ts\nb\nc\t1\tt\t1\ts"),
    ],
)
def test_bad_lines_of_other_formats(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match=r"(?s)bad rows skipped: 1\..*row 'b'"):
        assert [row.id for row in wf.open(tmp_path / name, on_error="skip")] == ["a", "c"]


@pytest.mark.parametrize("keep", [lambda c: c.filter(max_seconds=9), lambda c: c.filter(pc.field("duration") < 9)])
def test_a_filter_on_durations_that_cannot_be_probed(tmp_path, keep):
    manifest = damaged(tmp_path, state_durations=False)
    with pytest.warns(UserWarning, match=r"(?s)row 'u3'.*Bad rows: 4"):
        assert len(keep(wf.open(manifest, on_error="skip"))) == 16
    with pytest.raises(wf.Error, match="row 'u3'"):
        keep(wf.open(manifest))
