"""`segments` and `windows`. The audio of most of these corpora is never read."""

import pickle
import re
import warnings
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pytest
import soundfile
from helpers import noise, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.timeline import segment_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def said(*spans):
    """Segments from (start, end, text) or (start, end, text, speaker)."""
    return [dict(zip(("start", "end", "text", "speaker"), span, strict=False)) for span in spans]


def talk(*spans, name="talk", duration=100, **columns):
    return {"id": name, "audio": f"{name}.wav", "duration": duration, "segments": said(*spans)} | columns


def as_rows(talks):
    return [
        {"id": own["text"], "audio": row["audio"], "duration": own["end"] - own["start"]} | own
        for row in talks
        for own in row["segments"]
    ]


def spans(corpus):
    return [(row["start"], row["start"] + row.duration, row["text"]) for row in corpus]


def with_count(cut):
    """The result of `cut`, and how many segments its warning counts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = cut()
    return rows, sum(int(count) for own in caught for count in re.findall(r"segments [^;]*?: (\d+)", str(own.message)))


TIMES = st.lists(st.tuples(st.integers(0, 420), st.integers(1, 60), st.sampled_from("ab")), min_size=1, max_size=25)


@settings(max_examples=60)
@given(
    recordings=st.lists(TIMES, min_size=1, max_size=3),
    seconds=st.sampled_from([3, 7.5, 30]),
    max_gap=st.sampled_from([None, 0, 2]),
    apart=st.sampled_from([None, "speaker"]),
    nested=st.booleans(),
)
def test_each_segment_is_whole_in_one_window_or_is_counted(recordings, seconds, max_gap, apart, nested):
    talks = [
        talk(
            *((a / 4, (a + b) / 4, f"{r}:{n}", who) for n, (a, b, who) in enumerate(set(own))),
            name=f"r{r}",
            duration=110,
        )
        for r, own in enumerate(map(sorted, recordings))
    ]
    by_text = {own["text"]: own | {"audio": row["audio"]} for row in talks for own in row["segments"]}
    corpus = wf.open(talks if nested else as_rows(talks))
    options = {"max_gap": max_gap, "apart": apart, "no_speech": 1}
    windows, counted = with_count(lambda: corpus.windows(seconds, on_error="skip", **options))
    if counted:
        with pytest.raises(wf.Error, match=r"would lose segments.*on_error='skip'"):
            corpus.windows(seconds, **options)

    used = Counter(text for row in windows for text in row["text"].split())
    assert set(used.values()) <= {1}
    assert len(used) + counted == len(by_text)
    assert len({row.id for row in windows}) == len(windows)
    for row in windows:
        start, end = row["start"], row["start"] + row.duration
        assert 0 < row.duration <= seconds
        heard = [
            own
            for own in by_text.values()
            if own["audio"] == row["audio"] and own["start"] < end and own["end"] > start
        ]
        assert {own["text"] for own in heard} == set(row["text"].split())
        assert [own["text"] for own in row["segments"]] == row["text"].split()
        reached = 0
        for own in row["segments"]:
            original = by_text[own["text"]]
            assert own["start"] + start == original["start"]
            assert own["end"] + start == min(original["end"], 110 if nested else 999)
            assert max_gap is None or own["start"] - reached <= max_gap
            reached = max(reached, own["end"])
        speakers = {own["speaker"] for own in heard}
        assert apart is None or len(speakers) <= 1
        assert row["speaker"] == (speakers.pop() if len(speakers) == 1 else None)
    for one, other in pairwise(sorted((row["audio"], row["start"], row.duration) for row in windows)):
        assert one[0] != other[0] or one[1] + one[2] <= other[1]
    for text, own in by_text.items():  # nothing is left out without need
        rivals = [
            o
            for o in by_text.values()
            if o["audio"] == own["audio"] and o["start"] < own["end"] > own["start"] < o["end"]
        ]
        assert text in used or len(rivals) > 1 or own["end"] - own["start"] > seconds or own["end"] > 110


SPANS = [(1, 9, "a", "ann"), (10, 20, "b", "ann"), (24, 31, "c", "bo"), (31.5, 40, "d", "bo"), (90, 95, "e", "bo")]


@pytest.mark.parametrize("nested", [True, False])
def test_windows_take_as_many_segments_as_fit(nested):
    corpus = wf.open([talk(*SPANS)] if nested else as_rows([talk(*SPANS[::-1])]))
    assert spans(corpus.windows(30)) == [(1, 31, "a b c"), (31.5, 40, "d"), (90, 95, "e")]
    assert spans(corpus.windows(30, max_gap=3)) == [(1, 20, "a b"), (24, 40, "c d"), (90, 95, "e")]
    assert spans(corpus.windows(99, apart="speaker")) == [(1, 20, "a b"), (24, 95, "c d e")]
    assert [row["previous_text"] for row in corpus.windows(30)] == ["", "a b c", "a b c d"]
    assert spans(corpus.segments().windows(30)) == spans(corpus.windows(30))
    assert spans(corpus.windows(40).windows(20)) == spans(corpus.windows(20))
    gaps = [span for span in spans(corpus.windows(30, no_speech=1)) if not span[2]]
    assert gaps == [(40, 70, ""), (70, 90, ""), *([(95, 100, "")] if nested else [])]


def test_a_fraction_of_the_time_spans_without_speech_is_kept():
    corpus = wf.open([talk(name=f"r{n}", duration=3000, language="de") for n in range(10)] + [talk((0, 1, "a"))])
    quiet = corpus.windows(30, no_speech=0.1).filter(max_chars=0)
    assert 75 < len(quiet) < 125
    assert (quiet[0]["segments"], quiet[0]["text"], quiet[0]["language"], quiet[0].duration) == ([], "", "de", 30)
    assert len(corpus.windows(30)) == 1


def test_a_window_holds_no_speech_that_a_filter_took_away():
    for rows in (wf.open(as_rows([talk(*SPANS)])), wf.open([talk(*SPANS)]).segments()):
        windows = rows.filter(pc.field("text") != "b").windows(99, no_speech=1)
        assert spans(windows) == [(1, 9, "a"), (24, 95, "c d e")]
        assert windows[1]["previous_text"] == ""


def test_each_cause_is_counted():
    row = talk(
        *[(0, 31, "long"), (32, 50, "one"), (49, 63, "run"), (64, 65, None), (66, 66, "instant"), (69, 72, "edge")],
        *[(80, 82, "a", "ann"), (81, 83, "b", "bo"), (85, 86, "kept"), (99, 100.4, "late"), (101, 102, "past")],
        unannotated=[{"start": 70, "end": 75}],
    )
    corpus = wf.open([row, {"id": "bare", "audio": "bare.wav", "duration": 5}])
    with pytest.warns(UserWarning, match="windows") as caught:
        assert spans(corpus.windows(30, apart="speaker", on_error="skip")) == [(85, 100, "kept late")]
    assert str(caught[0].message).partition("dropped ")[2].split("; ") == [
        "rows without segments: 1",
        "segments that reach outside their row: 1",
        "segments without text: 1",
        "segments that overlap an unannotated time span: 1",
        "segments that are longer than a window: 1",
        "segments that overlap one that apart= separates from them: 2",
        "segments that overlap each other for longer than a window: 2",
        "segments of no length: 1.",
    ]
    for _ in range(2):  # also from the cache
        with pytest.warns(UserWarning, match="outside their row: 1; .* no length: 1; .* unannotated time span: 1"):
            assert len(corpus.segments(on_error="skip")) == 8


def test_no_window_spans_unannotated_audio():
    corpus = wf.open(
        [talk((0, 1, "a"), (9, 10, "b"), duration=20, unannotated=[{"start": 4, "end": 6}, {"start": 14, "end": None}])]
    )
    assert spans(corpus.windows(30, no_speech=1)) == [(0, 1, "a"), (1, 4, ""), (6, 9, ""), (9, 10, "b"), (10, 14, "")]
    assert spans(corpus.segments().windows(30, no_speech=1)) == [(0, 1, "a"), (9, 10, "b")]


def test_a_second_row_for_the_same_times_is_not_said_twice():
    rows = [{"audio": "a.wav", "start": n, "duration": 1, "text": f"{to}{n}", "to": to} for n in (0, 2) for to in "xy"]
    assert spans(wf.open(rows).filter(pc.field("to") == "y").windows(30)) == [(0, 3, "y0 y2")]
    with pytest.raises(wf.Error, match="as a second translation does: 2"):
        wf.open(rows).windows(30)
    with pytest.warns(UserWarning, match="as a second translation does: 2"):
        assert spans(wf.open(rows).windows(30, on_error="skip")) == [(0, 3, "x0 x2")]
    cues = [{name: value for name, value in row.items() if name != "to"} for row in rows]
    assert spans(wf.open(cues).windows(30)) == [(0, 3, "x0 y0 x2 y2")]


def test_segments_are_ordinary_rows(tmp_path):
    samples = noise(6)
    soundfile.write(tmp_path / "a.wav", samples, 16_000)
    words = [{"word": "b", "start": 2.0, "end": 2.5}, {"word": "2"}]
    segments = [
        {"start": 2, "duration": 1, "text": " b 2", "words": words, "path": "x"},
        {"start": 0, "end": 1, "text": "a", "speaker": "s"},
    ]
    row = {
        "audio": "a.wav",
        "start": 1,
        "end": 5,
        "text": "a b 2",
        "speaker": "host",
        "segments": segments,
        "year": 1999,
    }
    rows = wf.open(write_jsonl(tmp_path / "m.jsonl", [row])).segments()
    assert dict(rows[1]) == {
        "id": "a.wav@1@3-4",
        "audio": "a.wav",
        "text": "b 2",
        "duration": 1,
        "start": 3,
        "end": 4,
        "speaker": "host",
        "year": 1999,
        "recording": "a.wav@1",
        "words": [{"word": "b", "start": 0, "end": 0.5}, {"word": "2"}],
        "original_path": "x",
    }
    assert np.array_equal(rows[1].audio(), samples[48_000:64_000])
    assert dict(pickle.loads(pickle.dumps(rows))[0]) == dict(rows[0])
    assert rows.select([rows[0].id])[0]["speaker"] == "s"
    assert len(rows.filter(pc.field("year") > 1990, min_chars=2)) == 1
    assert wf.check(rows).findings == []
    assert spans(wf.pack(rows.windows(30), tmp_path / "packed", workers=0).segments()) == [(0, 1, "a"), (2, 3, "b 2")]


def test_the_order_and_the_weights_of_a_corpus_stay():
    talks = wf.open([talk(*SPANS, name=name) for name in "pqr"])
    assert [row["recording"] for row in talks.select([2, 0, 2]).windows(99)] == ["r", "p", "r"]
    clips = wf.open([{"audio": f"{n}.wav", "duration": 2, "text": "a clip"} for n in range(200)])
    mixture = wf.mix({"talks": talks, "clips": clips[::-1]}, weights=[1, 1])
    for cut in (mixture.segments(), mixture.windows(30), mixture.chunks(2)):
        long, short = cut.sources
        assert long["epoch_hours"] == pytest.approx(short["epoch_hours"], rel=0.03)
        assert (cut[0]["source"], cut[-1]["source"], cut[-1]["audio"]) == ("talks", "clips", "0.wav")


def test_a_bad_segment_names_its_row(tmp_path):
    manifest = write_jsonl(tmp_path / "m.jsonl", [talk((0, 1, "a")), talk((0, 1, "b"), (3, 2, "c"), name="bad")])
    with pytest.raises(wf.Error, match=r"m\.jsonl:2: row 'bad': the end of its segment 2 comes before its start"):
        wf.open(manifest).windows(30)
    with pytest.warns(UserWarning, match="rows with a bad segment: 1"):
        assert spans(wf.open(manifest, on_error="skip").windows(30)) == [(0, 1, "a")]
    with pytest.raises(wf.Error, match=r"needs times.*annotations=.*chunks\(\)"):
        wf.open([{"audio": "a.wav", "duration": 1}]).segments()
    with pytest.raises(wf.Error, match="apart='sex' is not a key"):
        wf.open(manifest)[:1].windows(30, apart="sex")


def test_check_finds_segments_that_do_not_fit(tmp_path):
    for name in ("late", "bad"):
        soundfile.write(tmp_path / f"{name}.wav", noise(1, seed=len(name)), 16_000)
    rows = [talk((0, 2, "a"), name="late", duration=1), talk((0.5, 0.2, "a"), name="bad", duration=1)]
    found = wf.check(write_jsonl(tmp_path / "m.jsonl", rows)).findings
    assert [(own.id, own.kind) for own in found] == [("bad", "segment_out_of_range"), ("late", "segments_past_the_end")]


def test_the_result_does_not_depend_on_how_it_is_found(monkeypatch, tmp_path):
    """In small blocks and by Arrow's parser, or at once and by Python's. Keys and types change on the way."""
    rng = np.random.default_rng(0)
    talks = []
    for n in range(150):
        times = np.cumsum(rng.integers(1, 9, 2 * (n % 7))).reshape(-1, 2) / (1 if n < 30 else 2)
        talks.append(talk(*((a, b, f"é{a}", str(n % 2)) for a, b in times.tolist()), name=f"r{n}"))
    talks[100]["segments"][0] |= {"rare": "2020-01-01", "tags": ["x"]}
    talks[120]["segments"].reverse()

    def results(corpus):
        return [
            list(map(dict, cut)) for cut in (corpus.segments(), corpus.windows(9, no_speech=0.5), corpus.chunks(40))
        ]

    by_python = results(wf.open(talks).with_columns(segments=lambda row: row["segments"]))
    flat = spans(wf.open(as_rows(talks)).windows(9))
    monkeypatch.setenv("WAVEFEED_CACHE", str(tmp_path))
    monkeypatch.setattr(segment_file, "_BATCH_SEGMENTS", 20)
    monkeypatch.setattr("wavefeed.timeline.spans._BLOCK_SIZE", 15)
    parsed = []
    by_arrow = segment_file._parsed_by_arrow
    monkeypatch.setattr(segment_file, "_parsed_by_arrow", lambda *given: parsed.append(by_arrow(*given)) or parsed[-1])
    assert results(wf.open(talks)) == by_python
    assert 0 < parsed.count(None) < len(parsed) / 2
    assert spans(wf.open(as_rows(talks)).windows(9)) == flat


def test_a_cut_follows_changed_segments():
    corpus = wf.open([talk(*SPANS)])
    for change in (str.upper, str.title, lambda text: text * 2):
        changed = corpus.with_columns(
            segments=lambda row, change=change: [s | {"text": change(s["text"])} for s in row["segments"]]
        )
        assert changed.windows(10)[0]["text"] == change("a")
        rows = corpus.segments().with_columns(text=lambda row, change=change: change(row["text"]))
        assert rows.windows(10)[0]["segments"][0]["text"] == change("a")


def test_unused_timed_text_is_an_error():
    corpus = wf.open([talk(*SPANS)])
    with pytest.raises(wf.Error, match=r"which ASR would not use.*corpus\.segments\(\).*corpus\.windows\(30\)"):
        wf.Loader(corpus, wf.tasks.ASR(), batch_rows=1)
    for audio_alone in (corpus.chunks(5), corpus.with_columns(text=None)):
        wf.Loader(audio_alone, wf.tasks.ASR(), batch_rows=1)
    with pytest.raises(wf.Error, match=r"its text is in its segments\. Call corpus\.segments"):
        corpus[0].text()
    wf.Loader(corpus.with_columns(segments=None), wf.tasks.ASR(), batch_rows=1)
    wf.Loader(corpus.windows(30), wf.tasks.ASR(), batch_rows=1)
    wf.Loader(corpus, wf.tasks.CodecAudio(), batch_rows=1)


@pytest.mark.parametrize("cut", [wf.Corpus.segments, lambda corpus, **options: corpus.windows(30, **options)])
@pytest.mark.parametrize(
    ("other", "cause"),
    [({}, "rows without segments"), ({"segments": [{"start": 4, "end": 9, "text": "late"}]}, "outside their row")],
)
def test_no_recording_is_lost_unless_rows_are_skipped(cut, other, cause):
    rows = [talk((0, 2, "kept")), {"id": "other", "audio": "other.wav", "duration": 5} | other]
    with pytest.raises(wf.Error, match=f"'other'.*{cause}: 1.*on_error='skip'"):
        cut(wf.open(rows))
    for opening, cutting in ({"on_error": "skip"}, {}), ({}, {"on_error": "skip"}):
        with pytest.warns(UserWarning, match=f"{cause}: 1"):
            assert spans(cut(wf.open(rows, **opening), **cutting)) == [(0, 2, "kept")]


def test_a_segment_outside_its_row_is_reported_at_that_row():
    ends = {"first": 2, "bad": 9, "last": 2}
    rows = [
        {"id": name, "audio": f"{name}.wav", "duration": 3, "segments": [{"start": 1, "end": end, "text": "a"}]}
        for name, end in ends.items()
    ]
    with pytest.raises(wf.Error, match=r"row 'bad'.*reach outside their row: 1"):
        wf.open(rows).segments()


def test_no_form_of_conversation_is_cut():
    """Each chunk would get the answer about the whole recording."""
    corpus = wf.open([{"audio": "a.wav", "duration": 9, "query": "<audio>What is said?", "response": "Much."}])
    with pytest.raises(wf.Error, match="no conversation, can be cut"):
        corpus.chunks(2)
