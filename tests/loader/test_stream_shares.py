"""A stream's shares under `drop_last`, and its sources' order after they have gained or lost rows."""

import io
from collections import Counter

import pytest
import soundfile
from helpers import Draws, ids_of, noise, write_tar
from streams import lognormal, source

import wavefeed as wf


def stream(corpus, steps, state=None, **options):
    loader = wf.Loader(corpus, Draws(), steps=steps, workers=0, **{"batch_rows": 10} | options)
    if state:
        loader.load_state_dict(state, allow_changes=True)
    return loader


@pytest.mark.parametrize("rows", [33, 45, 60])
def test_dropped_rows_do_not_count_towards_a_share(rows):
    corpus = wf.mix({"a": source("a", [5] * 3000), "b": source("b", [5] * rows)}, [1, 1], by="rows")
    counts = Counter(key[0] for key in ids_of(stream(corpus, 300, batch_rows=32, drop_last=True)))
    assert counts["b"] / counts.total() == pytest.approx(0.5, abs=0.02)


def test_a_source_that_has_gained_rows_gets_a_new_order():
    seconds = lognormal(5050)
    first = stream(wf.mix({"a": source("a", seconds[:5000])}), 100)
    seen = set(ids_of(first))
    later = ids_of(stream(wf.mix({"a": source("a", seconds)}), 200, first.state_dict()))
    assert len(seen.intersection(later)) / len(later) == pytest.approx(len(seen) / 5050, abs=0.07)


@pytest.mark.parametrize("copy", ["filter", "m.jsonl", "m.parquet"])
def test_a_source_in_shards_that_has_lost_rows_resumes(tmp_path, copy):
    data = io.BytesIO()
    soundfile.write(data, noise(0.01), 16_000, format="WAV")
    corpus = wf.open(write_tar(tmp_path / "a.tar", {f"{n}.wav": data.getvalue() for n in range(400)}))
    first = stream(wf.mix({"a": corpus}), 20)
    seen = set(ids_of(first))
    fewer = corpus[3:]
    if copy != "filter":
        fewer.save(tmp_path / copy)
        fewer = wf.open(tmp_path / copy)
    assert seen.isdisjoint(ids_of(stream(wf.mix({"a": fewer}), 35, first.state_dict())))
