"""`chunks`, and what is cut in step with a row."""

import warnings
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from helpers import assert_same_batches, by_soxr, ids_of, logged, noise, on_ranks, only_batch, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import Starts

import wavefeed as wf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SECONDS = 4.32
RATES = (16_000, 22_050, 44_100, 48_000)


def lasting(*durations, **columns):
    return wf.open([{"id": f"r{n}", "audio": f"{n}.wav", "duration": own} | columns for n, own in enumerate(durations)])


def visited(corpus, epoch=0, **options):
    """Each row as a loader gives it in one epoch, in the corpus's order."""
    loader = wf.Loader(corpus, Starts(), batch_rows=50, workers=0, **options)
    loader.set_epoch(epoch)
    rows = []
    for batch in loader:
        assert [row["start"] or 0 for row in batch.rows] == batch["start"].tolist()
        rows += batch.rows
    return sorted(rows, key=lambda row: row.index)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """One recording at several rates, with labels that count its frames."""
    folder = tmp_path_factory.mktemp("pair")
    row = {"id": "p", "audio": "16000.wav", "km": " ".join(map(str, range(216))), "pitch": "pitch.npy"}
    for rate in RATES:
        soundfile.write(folder / f"{rate}.wav", noise(SECONDS, rate, seed=rate), rate)
        row[f"at{rate}"] = f"{rate}.wav"
    np.save(folder / "pitch.npy", np.arange(432 * 2, dtype=np.float32).reshape(432, 2))
    np.save(folder / "codes.npy", np.arange(3 * 108).reshape(3, 108))
    row |= {"codes": "codes.npy", "voiced": list(range(432))}
    row["segments"] = [{"start": 0.333, "end": 1.777, "text": "a"}, {"start": 2.001, "end": 4.3, "text": "b"}]
    return wf.open(write_jsonl(folder / "m.jsonl", [row]))


FRAME_RATES = {"km": 50, "pitch": 100, "voiced": 100, "codes": 25}


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 40_000), min_size=1, max_size=4), st.integers(50, 9000), st.sampled_from([1, 0.5, 0.3, 2])
)
def test_fixed_chunks_tile_their_recording(lengths, size, overlap):
    seconds = size / 1000
    hop = seconds * overlap
    chunks = lasting(*(length / 1000 for length in lengths)).chunks(seconds, hop=hop, min_seconds=0)
    rows = [(row["recording"], row["start"] or 0, row.duration) for row in chunks]
    for n, length in enumerate(np.array(lengths) / 1000):
        starts, durations = np.array([row[1:] for row in rows if row[0] == f"r{n}"]).T
        assert starts == pytest.approx(np.arange(len(starts)) * hop)
        assert durations == pytest.approx(np.minimum(seconds, length - starts))
        assert (durations[:-1] == seconds).all()
        assert (starts[:-1] + seconds < length).all()
        assert starts[-1] + max(seconds, hop) >= length - 1e-6


@pytest.mark.parametrize("rate", [None, 8000, 24_000, 44_100])
def test_the_samples_of_fixed_chunks_are_the_recordings(pair, rate):
    chunks = pair.chunks(0.68, frame_rates=FRAME_RATES)
    for column in ("audio", "at22050"):
        joined = np.concatenate([row.clip(column).audio(rate) for row in chunks])
        np.testing.assert_allclose(joined, pair[0].clip(column).audio(rate), atol=1e-5)
    assert " ".join(row["km"] for row in chunks) == pair[0]["km"]
    for column, axis in (("pitch", 0), ("voiced", 0), ("codes", 1), ("km", 0)):
        assert np.array_equal(np.concatenate([row.array(column) for row in chunks], axis), pair[0].array(column))


@settings(max_examples=12)
@given(st.integers(1, 40), st.booleans(), st.sampled_from([16_000, 24_000, 44_100]), st.integers(0, 9), st.booleans())
def test_a_pair_and_its_labels_align_to_the_sample_and_the_frame(pair, steps, random, rate, epoch, twice):
    seconds = steps * 0.04
    recordings = pair.chunks(2.2, frame_rates=FRAME_RATES) if twice else pair
    chunks = recordings.chunks(
        seconds, hop=1.2, random=random, min_seconds=0, frame_rates=None if twice else FRAME_RATES
    )
    whole = {own: by_soxr(noise(SECONDS, own, seed=own), own, rate) for own in RATES}
    for row in visited(chunks, epoch):
        first = round(row["start"] * rate)
        for own in RATES:
            wanted = whole[own][first : first + round(row.duration * rate)]
            np.testing.assert_allclose(row.clip(f"at{own}").audio(rate), wanted, atol=1e-4)
            assert row["start"] * own == pytest.approx(round(row["start"] * own), abs=1e-4)
        assert np.array_equal(row.audio(rate), row.clip("at16000").audio(rate))
        labels = {"km": row.array("km"), "pitch": row.array("pitch")[:, 0] / 2, "voiced": row["voiced"]}
        for column, frames in (labels | {"codes": row.array("codes")[0]}).items():
            assert frames[0] == pytest.approx(row["start"] * FRAME_RATES[column])
            at_the_end = row["start"] + row.duration > SECONDS - 0.02
            assert len(frames) == pytest.approx(row.duration * FRAME_RATES[column], abs=at_the_end + 1e-6)


def test_segments_and_windows_cut_a_pair_too(pair):
    for rows in (pair.segments(frame_rates=FRAME_RATES), pair.windows(2.5, frame_rates=FRAME_RATES)):
        assert [{len(clip.audio(48_000)) for clip in row.clips} for row in rows] == [{69_312}, {110_352}]
        assert [row.array("km")[[0, -1]].tolist() for row in rows] == [[17, 88], [100, 214]]
    (window,) = pair.segments(frame_rates=FRAME_RATES).windows(30)
    assert np.array_equal(window.clip("at16000").audio(), window.audio())
    assert window.array("pitch").shape == (397, 2)


def test_the_cut_lasts_through_jobs_and_other_corpora(pair, tmp_path):
    chunks = pair.chunks(2, frame_rates=FRAME_RATES)
    level = wf.prepare(chunks, lambda row: {"peak": row.clip("at48000").audio().max()}, tmp_path / "peak", workers=0)
    assert [row["peak"] for row in level] == [row.clip("at48000").audio().max() for row in chunks]
    wf.check(chunks).write_clean(tmp_path / "clean.jsonl")
    for corpus in (
        level,
        wf.pack(chunks, tmp_path / "packed", workers=0),
        wf.open(list(chunks)),
        wf.open(tmp_path / "clean.jsonl"),
        wf.mix([chunks]).with_columns(at48000=lambda row: row["at48000"]),
    ):
        assert not any(name.startswith("wavefeed:") for name in corpus.columns)
        for row, chunk in zip(corpus, chunks, strict=True):
            assert np.array_equal(row.clip("at48000").audio(), chunk.clip("at48000").audio())
            assert all(np.array_equal(row.array(name), chunk.array(name)) for name in FRAME_RATES)
    with pytest.raises(wf.Error, match="cannot be stored"):
        wf.pack(pair.chunks(2, random=True, frame_rates=FRAME_RATES), tmp_path / "random")


def test_what_cannot_be_cut_in_step_is_never_passed_for_it(pair, tmp_path):
    soundfile.write(tmp_path / "voice.wav", noise(3), 16_000)
    corpus = pair.with_columns(voice=str(tmp_path / "voice.wav"))
    with pytest.raises(wf.Error, match=r"lasts 3\.00 s, and the row's recording 4\.32 s.*whole="):
        corpus.chunks(1, frame_rates=FRAME_RATES)[0].clip("voice").audio()
    assert len(corpus.chunks(1, frame_rates=FRAME_RATES, whole=["voice"])[2].clip("voice").audio()) == 48_000
    with pytest.raises(wf.Error, match=r"216 frames, which last 2\.16 s at 100 per second"):
        pair.chunks(1, frame_rates=FRAME_RATES | {"km": 100})[0].array("km")
    with pytest.raises(wf.Error, match=r"not a whole number of frames.*seconds=1\.04"):
        pair.chunks(1.03, frame_rates=FRAME_RATES)


def test_evident_frame_rates_give_what_stated_ones_do(pair):
    for found, stated in zip(pair.chunks(1), pair.chunks(1, frame_rates=FRAME_RATES), strict=True):
        for name in FRAME_RATES:
            assert np.array_equal(found.array(name), stated.array(name))


def test_an_unclear_frame_rate_is_an_error():
    corpus = wf.open([{"audio": "a.wav", "duration": 10, "units": list(range(370))}])
    with pytest.raises(wf.Error, match=r"about 37 values per second.*frame_rates=\{'units': RATE\}.*whole="):
        corpus.chunks(1)
    assert corpus.chunks(1, frame_rates={"units": 37})[1]["units"] == list(range(37, 74))
    assert len(corpus.chunks(1, whole=["units"])[1]["units"]) == 370


def test_a_segments_pair_may_be_as_long_as_it_or_as_its_file(tmp_path):
    samples = noise(4)
    soundfile.write(tmp_path / "all.wav", samples, 16_000)
    soundfile.write(tmp_path / "part.wav", samples[16_000:48_000], 16_000)
    row = {"audio": "all.wav", "start": 1, "duration": 2, "file_pair": "all.wav", "row_pair": "part.wav"}
    chunk = wf.open(write_jsonl(tmp_path / "m.jsonl", [row])).chunks(1)[1]
    assert np.array_equal([clip.audio() for clip in chunk.clips], [samples[32_000:48_000]] * 3)


def test_prepared_frames_are_cut_only_when_asked(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(3), 16_000)
    stored = wf.prepare(wf.open(tmp_path / "a.wav"), wf.features.Fbank(), tmp_path / "out", workers=0)
    with logged(r"prepared 'features' can no longer be used.*frame_rates="):
        computed = only_batch(stored.chunks(1), wf.tasks.ASR(features=wf.features.Fbank()), workers=0)
    cut = only_batch(stored.chunks(1, frame_rates={"features": 100}), wf.tasks.ASR(), workers=0)
    assert cut["speech_lengths"].tolist() == [100, 100, 98]
    np.testing.assert_allclose(cut["speech"][:, :98], computed["speech"], atol=1e-4)


def test_a_short_recording_gives_one_short_row_or_is_counted():
    corpus = lasting(2, 5, 11.05, text="all that is said")
    with pytest.warns(UserWarning, match="chunks shorter than min_seconds: 1"):
        assert corpus.chunks(5.5).durations.tolist() == [2, 5, 5.5, 5.5]
    assert corpus.chunks(5, random=True).durations.tolist() == [2, 5, 5, 5]
    with pytest.warns(UserWarning, match="chunks shorter than min_seconds: 2"):
        assert corpus.chunks(5, min_seconds=5).durations.tolist() == [5, 5, 5]
    assert "text" not in corpus.chunks(5).columns
    assert corpus.chunks(5, whole="text")[3]["text"] == "all that is said"


@pytest.mark.parametrize("random", [False, True])
def test_chunks_lie_in_annotated_regions_and_have_their_own_turns(random):
    turns = [{"start": 3.0 * n, "end": 3.0 * n + 4, "speaker": str(n)} for n in range(20)]
    outside = [{"start": 0, "end": 10.01}, {"start": 22, "end": 30}, {"start": 50, "end": None}]
    corpus = lasting(64, segments=turns, unannotated=outside, events=turns).chunks(4, random=random)
    for row in visited(corpus.with_columns(heard=lambda row: len(row["segments"]))):
        start, end = row["start"], row["start"] + row.duration
        assert 10.01 <= start < end <= 22 or 30 <= start < end <= 50
        heard = [own for own in turns if own["start"] < end - 1e-6 and own["end"] > start + 1e-6]
        for column in ("segments", "events"):
            for ours, own in zip(row[column], heard, strict=True):
                assert (ours["start"], ours["end"]) == pytest.approx(
                    (max(own["start"] - start, 0), min(own["end"], end) - start)
                )
                assert ours.get("cut", False) == (own["start"] < start - 1e-6 or own["end"] > end + 1e-6)
        assert row["heard"] == len(heard)


def test_random_starts_are_even_and_new_in_each_epoch():
    chunks = lasting(105, 1005).chunks(5, random=True)
    assert [sum(row["recording"] == key for row in chunks) for key in ("r0", "r1")] == [21, 201]
    epochs = np.array([[row["start"] for row in visited(chunks[21:], epoch)] for epoch in range(6)])
    assert (epochs.min() >= 0, epochs.max() <= 1000) == (True, True)
    assert np.diff(np.sort(epochs, axis=1)).max() < 10  # no stretch of two chunks' length goes unheard
    assert np.ptp(np.histogram(epochs % (1000 / 201), 5)[0]) < 70
    assert all((one != other).mean() > 0.95 for one, other in pairwise(epochs))
    assert (epochs[0] != [row["start"] for row in visited(chunks[21:], seed=1)]).mean() > 0.95


def test_random_chunks_can_avoid_silence(tmp_path):
    samples = noise(40)
    samples[: 20 * 16_000] *= 0.001
    soundfile.write(tmp_path / "half.wav", samples, 16_000)
    soundfile.write(tmp_path / "none.wav", samples[:32_000] * 0, 16_000)
    for min_lufs, share in [(None, 0.5), (-40, 1)]:
        rows = visited(wf.open(tmp_path).chunks(1, random=True, min_lufs=min_lufs))
        assert len(rows) == 42
        assert np.mean([row.audio().max() > 0.01 for row in rows[:40]]) == pytest.approx(share, abs=0.03)


def test_what_would_stop_random_chunks_from_moving_is_refused():
    chunks = lasting(20).chunks(5, random=True)
    for call, cause in [
        (lambda: wf.Plan(chunks, batch_rows=2), "Use a wavefeed.Loader"),
        (lambda: chunks.chunks(1), "cannot be cut again"),
        (lambda: chunks.with_columns(start=0), "cannot be set"),
        (lambda: lasting(20).chunks(5, min_lufs=-40), "needs random=True"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            call()
    state = wf.Loader(chunks, Starts(), batch_rows=2).state_dict()
    for other in (
        lasting(20).chunks(5),
        lasting(21).chunks(5, random=True),
        lasting(20).chunks(5, random=True, min_lufs=-40),
    ):
        with pytest.raises(wf.Error, match="ids or their order differ"):
            wf.Loader(other, Starts(), batch_rows=2).load_state_dict(state)


def test_weights_count_what_crop_and_chunks_leave():
    mixture = wf.mix({"long": lasting(*[250] * 4), "short": lasting(*[5] * 200)}, weights=[1, 1])
    for kind in ({}, {"steps": 400}):
        task = Starts()
        task.audio = wf.AudioInput(augment=[wf.augment.Crop(5)])
        loader = wf.Loader(mixture, task, batch_rows=2, workers=0, **kind)
        sources = [row["source"] for batch in loader for row in batch.rows]
        assert sources.count("long") == pytest.approx(len(sources) / 2, rel=0.05)
    rows = visited(mixture.chunks(5, random=True))
    assert sum(row.duration for row in rows if row["source"] == "long") == sum(row.duration for row in rows) / 2


VIEWS = {
    "segments": lambda corpus: corpus.segments(),
    "windows": lambda corpus: corpus.windows(9, no_speech=0.5),
    "chunks": lambda corpus: corpus.chunks(4, min_seconds=0),
    "random chunks": lambda corpus: corpus.chunks(4, random=True),
    "a mixture of random chunks": lambda corpus: wf.mix([corpus, corpus[:1]], [1, 1], until="all").chunks(
        4, random=True
    ),
}


def talks(seed):
    rng = np.random.default_rng(seed)
    rows = []
    for n in range(3):
        times = np.cumsum(rng.uniform(0.2, 3, (12, 2))).round(2).reshape(-1, 2).tolist()
        segments = [{"start": start, "end": end, "text": "ab"} for start, end in times]
        rows.append({"id": f"r{n}", "audio": f"{n}.flac", "duration": times[-1][1] + 3, "segments": segments})
    return rows


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@settings(max_examples=5)
@given(
    seed=st.integers(0, 99), ranks=st.integers(1, 3), later_ranks=st.integers(1, 4), budget=st.sampled_from([18, 27])
)
def test_the_promises_of_the_loader_hold(view, seed, ranks, later_ranks, budget):
    corpus = view(wf.open(talks(seed)))

    def make(**options):
        return wf.Loader(corpus, Starts(), batch_seconds=budget, seed=seed, workers=0, **options)

    def visits(batches):
        real = [batch for batch in batches if not batch.filler]
        return [
            visit
            for batch in real
            for visit in zip(batch.ids, batch["start"].tolist(), batch["draw"].tolist(), strict=True)
        ]

    loader = make()
    alone, next_epoch = list(loader), list(loader)
    together, _ = on_ranks(make, ranks)
    assert sorted(visits(together)) == sorted(visits(alone))  # 7: the draws do not depend on the ranks
    assert len(alone) == len(next_epoch) == len(loader)  # 2
    assert len(together) == ranks * len(make(rank=0, world_size=ranks))
    assert len(ids_of(alone)) == sum(source["epoch_rows"] for source in corpus.sources)  # 3
    assert set(ids_of(alone)) == {row.id for row in corpus}
    assert len(set(visits(alone))) == len(visits(alone))
    assert all(len(batch.rows) * max(row.duration for row in batch.rows) <= budget for batch in alone)  # 4
    assert {frozenset(batch.ids) for batch in alone} != {frozenset(batch.ids) for batch in next_epoch}  # 5
    begun, state = on_ranks(make, ranks, steps=1)
    if state["consumed"]:
        rest, _ = on_ranks(make, later_ranks, state)
        assert sorted(visits(begun + rest)) == sorted(visits(alone))  # 6


@pytest.mark.system
@pytest.mark.parametrize("name", [*VIEWS, "loud chunks"])
def test_batches_are_the_same_from_workers(tmp_path, name):
    rows = talks(0)
    for n, row in enumerate(rows):
        soundfile.write(
            tmp_path / row["audio"],
            noise(row["duration"], seed=n) * (np.arange(round(row["duration"] * 16_000)) > 1e5),
            16_000,
        )
    view = VIEWS.get(name, lambda corpus: corpus.chunks(2, random=True, min_lufs=-40))
    corpus = view(wf.open(write_jsonl(tmp_path / "m.jsonl", rows)))
    task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.Gain()])
    with warnings.catch_warnings(action="ignore"):
        here, there = (list(wf.Loader(corpus, task, batch_seconds=20, workers=workers)) for workers in (0, 2))
    assert_same_batches(here, there)
    assert [dict(row) for batch in here for row in batch.rows] == [dict(row) for batch in there for row in batch.rows]
