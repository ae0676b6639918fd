"""An error keeps its type and names its row, and a fault's parts never come from its message."""

import json

import pytest
from helpers import run_wavefeed, table_of

import wavefeed as wf


class TooQuiet(wf.Error):
    def __init__(self, level):
        super().__init__(f"it is at {level} dB.")
        self.level = level


class Worded(wf.Error):
    def __str__(self):
        return "in its own words"


class Picky(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} is {why}")


class Raising(wf.Task):
    def __init__(self, make):
        self.make = make

    def example(self, row, rng):
        raise self.make(row)

    def collate(self, examples):
        return {}


def test_an_error_keeps_its_type_its_attributes_and_its_words(tmp_path):
    makers = [lambda: TooQuiet(-70), Worded, lambda: Picky("it", "odd")]
    corpus = table_of(tmp_path / "t.jsonl", [1] * 3, which=lambda n: n)
    for workers in (0, 1):
        errors = []
        with wf.Loader(
            corpus, Raising(lambda row: makers[row["which"]]()), batch_rows=1, shuffle=False, workers=workers
        ) as loader:
            for consumed, kind in enumerate((TooQuiet, Worded, Picky)):
                loader.load_state_dict(loader.state_dict() | {"consumed": consumed})
                with pytest.raises(kind) as raised:
                    next(iter(loader))
                errors.append(raised.value)
        quiet, worded, picky = errors
        assert (str(quiet), quiet.level) == (f"{tmp_path}/t.jsonl:1: row 't0': it is at -70 dB.", -70)
        assert (str(worded), str(picky)) == ("in its own words", "it is odd")
        assert ("row 't1'" in worded.__notes__[0], "row 't2'" in picky.__notes__[0]) == (True, True)


def test_so_it_does_in_a_filter_and_in_a_column(tmp_path):
    def refuse(row):
        raise TooQuiet(-60)

    corpus = table_of(tmp_path / "t.jsonl", [1])
    for call in (lambda: corpus.filter(refuse), lambda: corpus.with_columns(id=refuse)):
        with pytest.raises(TooQuiet, match="row 't0': it is at -60 dB"):
            call()


def test_one_error_that_several_rows_meet_names_each_of_them(tmp_path):
    shared = TooQuiet(-70)

    class Sometimes(Raising):
        def example(self, row, rng):
            return super().example(row, rng) if row.id != "t0" else None

    corpus = table_of(tmp_path / "t.jsonl", [1] * 3)
    loader = wf.Loader(corpus, Sometimes(lambda row: shared), batch_rows=3, shuffle=False, workers=0, on_error="skip")
    list(loader)
    assert [row.cause for row in loader.skipped] == [
        f"{tmp_path}/t.jsonl:{n + 1}: row 't{n}': it is at -70 dB." for n in (1, 2)
    ]


def test_findings_are_right_whatever_a_path_or_a_value_spells(tmp_path):
    folder = tmp_path / "take:1: row 'x': "
    folder.mkdir()
    path = folder / "m.jsonl"
    rows = [{"id": "it's", "duration": "an earlier line has this id"}, {"id": "b", "caption": "c", "duration": 1}]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    (found,) = wf.check(path).findings
    assert (found.file, found.line, found.id, found.kind) == (str(path), 1, "it's", "unreadable_line")
    assert found.message.startswith("'duration' is")

    path.write_text('\n\n{"id": "a", "duration": -1}\n')
    (found,) = json.loads(run_wavefeed("check", path, "--json").stdout)["findings"]
    assert (found["file"], found["line"], found["id"]) == (str(path), 3, "a")


def test_a_header_with_a_stray_quote_is_never_skipped(tmp_path):
    path = tmp_path / "m.csv"
    path.write_text('audio,text,"x"y\na.wav,hello,1\nb.wav,there,2\n')
    with pytest.raises(wf.Error, match=r"m\.csv:1: a quote"):
        wf.open(path, on_error="skip")
