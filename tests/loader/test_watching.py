"""What a running loader tells about itself: its coming rows, its weights, and what each source has given."""

from itertools import islice

import pytest
from helpers import Draws, table_of
from stand_ins import Starts

import wavefeed as wf


@pytest.fixture
def mixture(tmp_path):
    parts = {
        name: table_of(tmp_path / f"{name}.jsonl", [1 + n % 5 for n in range(rows)])
        for name, rows in (("a", 40), ("b", 20))
    }
    return wf.mix(parts, [3, 1])


def ids(steps):
    return [[row.id for row in rows] for rows in steps]


@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 3}, {"steps": 40}, {"shuffle": False}])
def test_a_preview_has_the_coming_rows_and_moves_nothing(mixture, options):
    loader = wf.Loader(mixture, Draws(), batch_seconds=12, workers=0, **options)
    state, expected = loader.state_dict(), ids(loader.preview(40))
    assert (loader.state_dict(), len(expected)) == (state, 40)
    seen = []
    while len(seen) < 30:
        for batch in loader:
            seen.append([] if batch.filler else batch.ids)
            assert ids(loader.preview(3))[: 40 - len(seen)] == expected[len(seen) :][:3]
    assert seen[:40] == expected[: len(seen)]


def test_a_preview_places_random_chunks_and_reads_no_audio(manifest, monkeypatch):
    loader = wf.Loader(wf.open(manifest).chunks(0.1, random=True), Starts(), batch_rows=4, workers=0)
    with monkeypatch.context() as patch:
        patch.setattr(wf.Clip, "audio", None)
        expected = [[row["start"] for row in rows] for rows in loader.preview(3)]
    assert [[row["start"] for row in batch.rows] for batch in islice(loader, 3)] == expected


def test_statistics_by_source(mixture):
    loader = wf.Loader(mixture, Draws(), batch_seconds=12, workers=0)
    rows = [row for batch in loader for row in batch.rows]
    by_source = {name: [row.duration for row in rows if row.id[0] == name] for name in "ab"}
    expected = {name: {"rows": len(seconds), "audio_seconds": sum(seconds)} for name, seconds in by_source.items()}
    assert loader.stats(reset=True)["sources"] == expected
    assert loader.stats()["sources"]["a"] == {"rows": 0, "audio_seconds": 0}


def test_the_current_weights(mixture):
    assert wf.Loader(mixture, Draws(), batch_seconds=12).weights == pytest.approx({"a": 0.75, "b": 0.25}, abs=0.02)
    stream = wf.Loader(mixture, Draws(), batch_seconds=12, steps=9, workers=0)
    assert stream.weights == {"a": 0.75, "b": 0.25}
    stream.set_weights({"a": 1, "b": 4})
    assert stream.weights == pytest.approx({"a": 0.2, "b": 0.8})
