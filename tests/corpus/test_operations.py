"""Everyday work on a corpus. Plain Python on its rows is the reference."""

import json
import os
import warnings
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from helpers import Draws, ids_of, make_corpus, table_of, write_jsonl, write_shards
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import lognormal

import wavefeed as wf
from wavefeed.export import portable

HOSTILE = '<script>alert(1)</script> "$x^2$" \\ \t\n\u2028 =1+1 é 語'


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Two manifests with unlike columns, one of more than one chunk; computed columns; and rows out of order."""
    folder = tmp_path_factory.mktemp("varied")
    first = table_of(
        folder / "a",
        lognormal(17_000),
        speaker=lambda n: None if n % 11 == 0 else f"s{n % 7}",
        snr=lambda n: n % 13,
        text=lambda n: HOSTILE if n == 3 else f"text {n % 500}",
    )
    second = table_of(folder / "b", lognormal(40), snr=lambda n: n / 4, tags=lambda n: [{"a": n}, {"b": None}][: n % 3])
    both = (first + second).with_columns(language="de", half=lambda row: row["snr"] // 2)
    return both.select([3, 17_001, *np.random.default_rng(0).permutation(len(both))[:600], 3, 17_002, 16_999])


def ids(corpus):
    return [row.id for row in corpus]


@pytest.mark.parametrize("name", ["id", "text", "duration", "speaker", "snr", "language", "half"])
def test_a_column_is_the_rows_values(varied, name):
    assert varied.column(name).to_pylist() == [row[name] for row in varied]
    assert len(varied[:0].column(name)) == 0


def test_a_whole_column_is_not_copied_and_has_the_manifests_own_name(tmp_path):
    corpus = table_of(tmp_path / "a", [1, 2], txt=str, codes=lambda n: [n, 2], odd=lambda n: [[1], "a"][n])
    assert corpus.column("txt").chunk(0).buffers()[2].address == corpus.column("text").chunk(0).buffers()[2].address
    assert corpus.column("codes").to_pylist() == [[0, 2], [1, 2]]
    with pytest.raises(wf.Error, match="'odd' mixes types"):
        corpus.column("odd")
    with pytest.raises(wf.Error, match=r"no column 'cods'\. Did you mean 'codes'"):
        corpus.column("cods")


def test_durations_are_probed_where_an_operation_needs_them(tmp_path):
    seconds = [0.3, 0.1, 0.2, 0.1]
    operations = [
        lambda own: own.column("duration").to_pylist() == seconds,
        lambda own: ids(own.sort()) == ["u1", "u3", "u2", "u0"],
        lambda own: ids(own.unique("duration")) == ["u0", "u1", "u2"],
        lambda own: own.to_pandas()["duration"].tolist() == seconds,
        lambda own: own.counts("id")["u0"]["hours"] == 0.3 / 3600,
        lambda own: own.with_columns(twice=pc.field("duration") * 2)[0]["twice"] == 0.6,
    ]
    manifest = make_corpus(tmp_path, seconds, state_durations=False)
    assert [operation(wf.open(manifest, refresh=True)) for operation in operations] == [True] * 6


def test_counts(varied):
    counts = varied.counts("speaker")
    assert {name: own["rows"] for name, own in counts.items()} == Counter(row["speaker"] for row in varied)
    hours = [sum(row.duration for row in varied if row["speaker"] == name) / 3600 for name in counts]
    assert [own["hours"] for own in counts.values()] == pytest.approx(sorted(hours, reverse=True))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("names", [(), ("id",), ("speaker",), ("half", "speaker"), ("language",)])
def test_sorting_is_stable_and_puts_missing_values_last(varied, names, reverse):
    rows = list(varied)
    for name in reversed(names or ["duration"]):
        present = [row for row in rows if row[name] is not None]
        rows = sorted(present, key=lambda row: row[name], reverse=reverse) + [row for row in rows if row[name] is None]
    assert ids(varied.sort(*names, reverse=reverse)) == ids(rows)


@pytest.mark.parametrize("names", [(), ("text",), ("speaker",), ("speaker", "snr"), ("tags",)])
def test_unique_keeps_the_first_and_all_without_a_value(varied, names):
    seen = set()
    kept = []
    for row in varied:
        values = tuple(str(row[name]) if isinstance(row[name], list) else row[name] for name in names or ["id"])
        if values not in seen or all(value is None for value in values):
            kept.append(row.id)
        seen.add(values)
    assert ids(varied.unique(*names)) == kept


def test_two_corpora_add_up_with_their_own_roots(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    first, second = (
        wf.open(make_corpus(tmp_path / name, seconds)) for name, seconds in (("a", [0.1, 0.2]), ("b", [0.3]))
    )
    both = first[1:] + second + first
    assert [len(row.audio()) for row in both] == [3200, 4800, 1600, 3200]
    assert both.columns == first.columns
    assert [row.duration for row in both.unique("audio")] == [0.2, 0.3, 0.1]
    for corpus in (both, wf.mix({"both": both, "first": first})):
        batch = next(iter(wf.Loader(corpus, Draws(), batch_rows=9, steps=1, workers=0)))
        assert {row.index for row in batch.rows} <= set(range(len(corpus)))
        assert sorted(ids_of(wf.Loader(corpus, Draws(), batch_rows=2, workers=0))) == sorted(ids(corpus))
    with pytest.raises(wf.Error, match="would lose the weights"):
        wf.mix([first, second], [1, 2]) + first


def test_a_row_by_its_id(varied):
    assert (varied["b2"].id, varied[varied["b2"].index].id) == ("b2", "b2")
    assert ("b2" in varied, "b2000" in varied, varied[0] in varied) == (True, False, True)
    assert ids(varied[["b2", "a16999"]]) == ids(varied[[-2, -1]])
    for key, message in [("a3", "2 rows have"), ("x", "no rows have"), ("text", r"use corpus.column\('text'\)")]:
        with pytest.raises(KeyError, match=message) as caught:
            varied[key]
        assert isinstance(caught.value, wf.Error)


def test_a_frame_has_the_rows_and_opens_as_them(varied):
    frame = varied.to_pandas()
    assert tuple(frame.columns) == varied.columns
    assert frame["text"].str.upper()[0] == HOSTILE.upper()
    assert list(map(dict, wf.open(frame))) == list(map(dict, varied))
    assert varied.to_pandas(["snr"]).shape == (len(varied), 1)


@pytest.mark.parametrize("with_function", [False, True])
def test_expressions_give_what_functions_do(tmp_path, with_function):
    corpus = wf.open(make_corpus(tmp_path, [0.3, 0.2, 0.4])).join({"id": ["u0", "u1", "u2"], "age": ["7", "?", "9"]})
    corpus = corpus.select([2, 0])  # so that an expression need not hold for the other row
    if with_function:
        corpus = corpus.with_columns(text=lambda row: row["text"])
    new = corpus.with_columns(
        text=pc.utf8_upper(pc.field("text")),
        years=pc.field("age").cast("int32"),
        long=pc.field("duration") > 0.35,
        words=pc.split_pattern(pc.field("text"), " "),
        id=pc.binary_join_element_wise(pc.field("id"), pc.field("age"), "-"),
        start=pc.scalar(0.1),
        duration=pc.field("duration") / 2,
    )
    expected = corpus.with_columns(
        text=lambda row: row["text"].upper(),
        years=lambda row: int(row["age"]),
        long=lambda row: row.duration > 0.35,
        words=lambda row: row["text"].split(" "),
        id=lambda row: f"{row.id}-{row['age']}",
        start=0.1,
        duration=lambda row: row.duration / 2,
    )
    assert list(map(dict, new)) == list(map(dict, expected))
    assert len(new[0].audio()) == 3200
    assert [corpus.with_columns(n=pc.scalar(n))[0]["n"] for n in (1, 2)] == [1, 2]
    for columns, message in [
        ({"x": pc.field("nothing")}, "cannot be computed"),
        ({"text": pc.field("duration")}, "must be text"),
        ({"duration": pc.field("duration") - 1}, "row 'u0': the new duration must be a number, 0 or more"),
    ]:
        with pytest.raises(wf.Error, match=message):
            corpus.with_columns(**columns)


def test_results_join_as_columns(varied):
    corpus = varied.unique()[:20]
    whole, by_key = wf.Results(), wf.Results()
    for batch in wf.Loader(corpus, Draws(), batch_rows=6, workers=0):
        whole.add(batch, torch.tensor([row.index for row in batch.rows]))
        by_key.add(batch, [{"heard": key.upper(), "scores": torch.ones(2)} for key in batch.ids])
    assert corpus.join(whole).column("result").to_pylist() == list(range(20))
    joined = corpus.join(by_key.gather())
    assert [(row["heard"], row["scores"]) for row in joined] == [(key.upper(), [1.0, 1.0]) for key in ids(corpus)]
    with pytest.raises(wf.Error, match="pairs of an id and a result"):
        corpus.join(["a", "b"])


def saved_elsewhere(corpus, folder, suffix, monkeypatch):
    (folder / "far" / "away").mkdir(parents=True, exist_ok=True)
    corpus.save(folder / f"saved{suffix}")
    monkeypatch.chdir(folder / "far")
    return wf.open((folder / f"saved{suffix}").rename(folder / "far" / "away" / f"saved{suffix}"))


SUFFIXES = pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])


@SUFFIXES
def test_saved_rows_have_the_same_values(varied, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(portable, "BLOCK_ROWS", 100)
    assert list(map(dict, saved_elsewhere(varied, tmp_path, suffix, monkeypatch))) == list(map(dict, varied))


values = st.one_of(
    st.text(), st.floats(allow_nan=False), st.integers(-(2**62), 2**62), st.booleans(), st.lists(st.text(), max_size=2)
)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text(min_size=1), st.none() | values), min_size=1, max_size=4))
def test_any_value_survives_saving(tmp_path_factory, cells):
    corpus = wf.open([{"id": text, "duration": 1, "text": text, "value": value} for text, value in cells])
    folder = tmp_path_factory.mktemp("any")
    for suffix in (".jsonl", ".parquet"):
        corpus.save(folder / f"rows{suffix}")
        saved = wf.open(folder / f"rows{suffix}")
        assert [repr([row.id, row["text"], row.get("value")]) for row in saved] == [
            repr([row.id, row["text"], row["value"]]) for row in corpus
        ]


def kinds_of_corpus(folder):
    manifest = make_corpus(folder, [0.5, 0.3, 0.4], state_durations=False)
    write_shards(manifest, 2)
    plain = wf.open(manifest)
    paths = [row["audio"] for row in plain]
    pairs = plain.with_columns(clean=pc.field("audio"))
    turns = [{"role": "user", "content": "<audio>"}, {"role": "assistant", "content": "yes"}]
    return {
        "plain": lambda: plain,
        "tars": lambda: wf.open(folder / "tar"),
        "parquet": lambda: wf.open(folder / "parquet"),
        "pairs": lambda: pairs,
        "chunks of pairs": lambda: pairs.chunks(0.2),
        "segments": lambda: wf.open(write_jsonl(folder / "b.jsonl", [{"wav": paths[0], "start": 0.1, "end": 0.3}])),
        "an end that is none": lambda: wf.open(
            write_jsonl(folder / "c.jsonl", [{"wav": paths[0], "end": 9}]), columns={"end": None}
        ),
        "pipes": lambda: wf.open(write_jsonl(folder / "d.jsonl", [{"wav": f"sox {paths[0]} -t wav - |"}])),
        "conversations": lambda: wf.open(
            write_jsonl(folder / "e.jsonl", [{"id": "a", "messages": turns, "audios": paths[:1]}])
        ),
        "bytes": lambda: wf.open([{"id": "a", "audio": (folder / paths[0]).read_bytes()}]),
    }


@SUFFIXES
def test_saved_rows_have_the_same_audio_from_any_folder(tmp_path, suffix, monkeypatch, cache):
    for name, make in kinds_of_corpus(tmp_path).items():
        corpus = make()
        saved = saved_elsewhere(corpus, tmp_path, suffix, monkeypatch)
        assert ids(saved) == ids(corpus), name
        for ours, theirs in zip(saved, corpus, strict=True):
            assert [clip.audio().tobytes() for clip in ours.clips] == [
                clip.audio().tobytes() for clip in theirs.clips
            ], name
            assert not any(str(cache) in clip.location for clip in ours.clips), name
        assert ("end" in saved.columns) == (name == "segments"), name


def test_saving_refuses_what_it_cannot_keep(tmp_path):
    manifest = make_corpus(tmp_path, [0.5, 0.3])
    corpus = wf.open(manifest)
    for what, name, message in [
        (corpus, manifest, "part of the input"),
        (corpus, "a.csv", "End the name in .jsonl or .parquet"),
        (corpus[:0], "a.jsonl", "no rows to save"),
        (corpus.chunks(0.1, random=True), "a.jsonl", "random chunks"),
        (corpus.with_columns(x=lambda row: 1 / 0), "a.jsonl", "row 'u0'"),
    ]:
        with pytest.raises((wf.Error, ZeroDivisionError), match=message):
            what.save(tmp_path / name)
    assert not list(tmp_path.glob("a.*"))
    corpus.save(tmp_path / "a.parquet")
    later = pq.read_table(tmp_path / "a.parquet").replace_schema_metadata({"wavefeed:saved": '{"version": 3}'})
    pq.write_table(later, tmp_path / "later.parquet")
    with pytest.raises(wf.Error, match="format version 3"):
        wf.open(tmp_path / "later.parquet")


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    first = table_of(folder / "a", [2] * 1728, language=lambda n: "de" if n % 8 == 0 else "en")
    return first + table_of(folder / "b", [2] * 243, language=lambda n: "no" if n < 27 else "en")


@pytest.mark.parametrize("steps", [None, 600])
@pytest.mark.parametrize(
    ("options", "shares"),
    [({"temperature": 3}, [6, 12, 3]), ({}, [1, 1, 1]), ({"weights": {"de": 1, "en": 2, "no": 0}}, [1, 2, 0])],
)
def test_balance_gives_the_shares_and_keeps_the_column(languages, options, shares, steps):
    corpus = languages.balance("language", **options)
    assert sorted(map(json.dumps, map(dict, corpus))) == sorted(map(json.dumps, map(dict, languages)))
    assert [source["name"] for source in corpus.sources] == ["de", "en", "no"]
    loader = wf.Loader(corpus, Draws(), batch_rows=5, steps=steps, workers=0)
    drawn = Counter(row["language"] for batch in loader for row in batch.rows)
    assert [drawn[name] / drawn.total() for name in ("de", "en", "no")] == pytest.approx(
        np.divide(shares, sum(shares)), abs=0.02
    )


def test_mix_does_not_take_a_column_for_one_to_balance(languages):
    with pytest.raises(wf.Error, match=r"corpus.balance\('language', temperature=5\)"):
        wf.mix([languages], column="language", temperature=5)
    with pytest.raises(wf.Error, match="row 'a0': it has no 'accent'"):
        languages.with_columns(accent=None).balance("accent")


def test_a_mixture_says_once_what_an_epoch_leaves_out_and_repeats(languages, caplog):
    wf.Loader(languages.balance("language", by="rows", hours=900 * 2 / 3600), Draws(), batch_rows=5)
    assert caplog.messages == [
        "An epoch of this mixture omits 1,428 of its 1,971 rows (72%), which come in later epochs. Repeats are "
        "40% of an epoch's rows. The source 'no' repeats: an epoch takes its 27 rows 11.1 times, the most of 2 "
        "sources that repeat. corpus.sources lists each source."
    ]


@pytest.mark.parametrize("budget", [{"batch_seconds": 60}, {"batch_rows": 8}])
@pytest.mark.parametrize("shuffle", [True, False])
def test_the_shortest_rows_come_first(tmp_path, budget, shuffle):
    corpus = table_of(tmp_path / "a", lognormal(500))
    loader = wf.Loader(corpus, Draws(), shortest_first=True, shuffle=shuffle, workers=0, **budget)
    epochs = [list(loader), list(loader)]
    for epoch, is_rising in zip(epochs, [True, not shuffle], strict=True):
        longest = [max(row.duration for row in batch.rows) for batch in epoch]
        assert (longest == sorted(longest), sorted(ids_of(epoch))) == (is_rising, sorted(ids(corpus)))
    with pytest.raises(wf.Error, match="shortest_first="):
        wf.Loader(corpus, Draws(), shuffle=shuffle, **budget).load_state_dict(loader.state_dict())


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = Counter()
        self.text = ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


def shown(value):
    from IPython.core.formatters import DisplayFormatter

    with warnings.catch_warnings(action="error"):
        return Parsed(DisplayFormatter().format(value)[0]["text/html"])


def test_a_notebook_shows_figures_rows_and_players_and_text_stays_text(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.5] * 12)).with_columns(text=HOSTILE, clean=pc.field("audio"))
    corpus = wf.mix({"<i>": corpus.with_columns(**{"<u>": "https://user:secret@host/a"})})
    table, row = shown(corpus), shown(corpus[0])
    assert "12 rows; 0.00 hours; 0.50 to 0.50 s" in table.text
    assert (table.tags["tr"], table.tags["audio"], row.tags["audio"], row.tags["img"]) == (12, 0, 2, 2)
    for page in (table, row):
        assert not {"script", "i", "u"} & set(page.tags)
        assert "<script>alert(1)</script>" in page.text
        assert "secret" not in page.text


def test_a_notebook_shows_faults_and_probes_nothing(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.5] * 2, state_durations=False)).with_columns(bad=lambda row: 1 / 0)
    os.remove(corpus[0].clip().location)
    assert "2 durations are not known yet" in shown(corpus).text
    assert "division by zero" in shown(corpus).text
    assert "Its audio cannot be played" in shown(corpus[0]).text
    assert "0 rows" in shown(corpus[:0]).text
