"""Chains of operations give the rows that the same steps give on plain lists.

A sample's value is its recording and its time, so the audio shows where a clip was really read from.
"""

import pickle
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import list_model as model
import numpy as np
import pyarrow.compute as pc
import pytest
import soundfile
from helpers import Draws, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from list_model import FRAME_RATE, Refused

import wavefeed as wf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RATE = 8000
FRAMES = 400
SPANS = [  # in frames. Some touch, two overlap, and one is longer than a short window.
    [(10, 60), (70, 120), (120, 160), (200, 260), (270, 300), (330, 390)],
    [(0, 50), (60, 130), (110, 170), (180, 220), (300, 400)],
    [(20, 180), (190, 230), (240, 280), (290, 340)],
]
SKIPPED = (0, 200, 260)  # NeMo's _skipme drops this segment from the manifest of segments


def ramp(recording, start, end):
    return (recording * 10 + np.arange(start * RATE // FRAME_RATE, end * RATE // FRAME_RATE) / RATE) / 64


def span_of(samples):
    """The recording, the start and the end that these samples of a ramp are from."""
    recording, seconds = divmod(abs(float(samples[0])) * 64 + 1e-4, 10)
    return recording, round(seconds * FRAME_RATE, 1), round((seconds + len(samples) / RATE) * FRAME_RATE, 1)


def timed(items, start, key):
    return [{"start": (a - start) / FRAME_RATE, "end": (b - start) / FRAME_RATE, key: text} for a, b, text, _ in items]


def written(folder, row):
    """A row of the model as a manifest's."""
    soundfile.write(folder / f"{row.id}-clean.wav", -ramp(row.recording, *row.span), RATE, "FLOAT")
    values = {"id": row.id, "audio": f"{row.recording}.wav", "clean": f"{row.id}-clean.wav", "group": row.group}
    values |= {"km": [row.recording * 1000 + n for n in range(*row.span)], "words": timed(row.words, row.start, "word")}
    if row.segments:
        return values | {"segments": timed(row.segments, 0, "text")}
    values |= {"start": row.start / FRAME_RATE, "end": row.end / FRAME_RATE, "text": row.text}
    return values | {"_skipme": (row.recording, *row.span) == SKIPPED}


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    """The same speech as recordings that list their segments, and as a row for each segment."""
    folder = tmp_path_factory.mktemp("ramps")
    shapes = {"recordings": [], "segments": []}
    for number, spans in enumerate(SPANS):
        soundfile.write(folder / f"{number}.wav", ramp(number, 0, FRAMES), RATE, "FLOAT")
        segments = tuple((a, b, f"s{number}.{a}", False) for a, b in spans)
        words = tuple((a + 22, a + 28, f"w{number}.{a}", False) for a, _ in spans)
        whole = model.Row(f"r{number}", number, 0, FRAMES, "xxy"[number], file=number, pair_file=number)
        shapes["recordings"].append(replace(whole, segments=segments, words=words, knows_recording=True))
        for (a, b, text, _), word in zip(segments, words, strict=True):
            changes = {"id": text, "text": text, "words": (word,), "pair_file": text, "speech": frozenset(spans)}
            shapes["segments"].append(replace(whole, start=a, end=b, group="xy"[a > 250], **changes))
    return {
        name: (
            write_jsonl(folder / f"{name}.jsonl", [written(folder, row) for row in rows]),
            [row for row in rows if (row.recording, *row.span) != SKIPPED],
        )
        for name, rows in shapes.items()
    }


def start_of(row):
    return {"features": row.audio()[:1, None], "place": row.index}


class Samples(wf.Task):
    def example(self, row, rng):
        return row.audio()

    def collate_arrays(self, examples):
        return {"speech": wf.pad(examples)}


def starts_of(batch):
    return {"features": batch["speech"][:, :1, None], "place": [row.index for row in batch.rows]}


class Chain:
    """A corpus and its model. Each step takes a small number that varies it."""

    def __init__(self, manifest, rows, folder):
        self.corpus = wf.open(manifest)
        self.rows = rows
        self.knows_sources = True
        self.paths = (folder / str(number) for number in range(99))

    def both(self, of_corpus, of_rows):
        try:
            rows = of_rows(self.rows)
        except Refused:
            with pytest.raises(wf.Error):
                of_corpus(self.corpus)
        else:
            self.corpus, self.rows = of_corpus(self.corpus), rows

    def filter(self, n):
        if n == 3:
            self.both(
                lambda corpus: corpus.filter(pc.field("duration") > 0.91),
                lambda rows: [row for row in rows if row.end - row.start > 45],
            )
        else:
            self.both(
                lambda corpus: corpus.filter(lambda row: row.index % 3 != n),
                lambda rows: [row for place, row in enumerate(rows) if place % 3 != n],
            )

    def slice(self, n):
        part = [slice(1, None), slice(-1), slice(None, None, -1), slice(None, None, 2)][n]
        self.both(lambda corpus: corpus[part], lambda rows: rows[part])

    def sort(self, n):
        self.both(
            lambda corpus: corpus.sort("duration", reverse=n % 2),
            lambda rows: sorted(rows, key=lambda row: row.end - row.start, reverse=n % 2),
        )

    def unique(self, n):
        column = "text" if n % 2 and "text" in self.corpus.columns else "id"
        self.both(lambda corpus: corpus.unique(column), lambda rows: model.unique(rows, lambda row: vars(row)[column]))

    def split(self, n):
        if not self.knows_sources:
            return
        if model.groups_of_shared_audio(self.rows) < 2:
            whole_files = [row.path("audio") for row in self.corpus if row.get("audio") and row.get("start") is None]
            if len(whole_files) == len(self.rows) > 1 and len(set(whole_files)) == 1:
                parts = self.corpus.split([3, 1])  # rows that are all one whole file are split by rows
                assert (sum(map(len, parts)), min(map(len, parts)) > 0) == (len(self.rows), True)
                return
            with pytest.raises(wf.Error, match="parts cannot be made"):
                self.corpus.split([3, 1])
            return
        parts = self.corpus.split([3, 1], seed=n)
        spans = [{span_of(row.audio()) for row in part} for part in parts]
        assert not any(a[0] == b[0] and model.overlap(a[1:], b[1:]) for a in spans[0] for b in spans[1])
        assert sum(map(len, parts)) == len(self.rows)
        self.corpus = parts[n == 3]
        self.rows = [row for row in self.rows if (row.recording, *row.span) in spans[n == 3]]

    def add(self, n):
        one, other = [(slice(2), slice(2, None)), (slice(None), slice(None, None, 2))][n % 2]
        self.both(lambda corpus: corpus[one] + corpus[other], lambda rows: model.added(rows[one], rows[other]))

    def mix(self, n):
        one, other = [(slice(1), slice(1, None)), (slice(None, None, 2), slice(None))][n % 2 or len(self.rows) < 2]
        self.both(
            lambda corpus: wf.mix({"a": corpus[one], "b": corpus[other]}, [1 + n, 2], by="rows", until="all"),
            lambda rows: model.mixed({"a": (rows[one], 1 + n), "b": (rows[other], 2)}),
        )

    def balance(self, n):
        if all(row.group for row in self.rows):
            self.both(lambda corpus: corpus.balance("group", by="rows", until="all"), model.balanced)

    def with_columns(self, n):
        if n == 0:
            self.both(
                lambda corpus: corpus.with_columns(label=lambda row: f"at {row.index // 2}"),
                lambda rows: [replace(row, label=f"at {place // 2}") for place, row in enumerate(rows)],
            )
        elif n == 1:
            self.both(
                lambda corpus: corpus.with_columns(label=pc.utf8_upper(pc.field("id"))),
                lambda rows: [replace(row, label=row.id.upper()) for row in rows],
            )
        elif self.rows[0].is_cut:
            times = {"start": lambda row: row.get("start", 0) + 0.02, "duration": lambda row: row.duration - 0.04}
            self.both(lambda corpus: corpus.with_columns(**times), model.trimmed)
        elif not self.has_tracks:
            self.corpus = self.corpus.with_columns(audio=lambda row: row.path("audio"))

    def join(self, n):
        ids = sorted({row.id for row in self.rows})[n % 2 :]
        missing = "drop" if n > 1 else "keep"
        self.both(
            lambda corpus: corpus.join({"id": ids, "label": [f"of {key}" for key in ids]}, missing=missing),
            lambda rows: [
                replace(row, label=f"of {row.id}") if row.id in ids else row for row in rows if n < 2 or row.id in ids
            ],
        )

    def without(self, n):
        if not self.knows_sources:
            return
        part = slice(n % len(self.rows), n % len(self.rows) + 1)
        self.both(lambda corpus: corpus.without(corpus[part], by="audio"), lambda rows: model.without(rows, rows[part]))

    @property
    def has_tracks(self):
        return "tracks" in self.corpus.columns

    def tracks(self, n):
        """Each row's file becomes the sum of two halves of itself."""
        if not self.has_tracks:
            self.both(
                lambda corpus: corpus.with_columns(
                    audio=None, tracks=lambda row: [{"audio": row.path("audio"), "gain": 0.5}] * 2
                ),
                lambda rows: [replace(row, features=None) for row in rows],
            )

    def concatenate(self, n):
        """The model has no rows of several recordings, so the chain continues with the rows as they were."""
        joined = self.corpus.concatenate(
            1 + 2 * n, by="group" if n % 2 and all(row.group for row in self.rows) else None
        )
        if n == 2:
            joined = wf.pack(joined, next(self.paths), workers=0)
        found = []
        for row in joined:
            assert row.duration <= 1 + 2 * n or len(row["tracks"]) == 1
            samples = row.audio(RATE)
            spans = [
                span_of(samples[round(one["at"] * RATE) :][: round(one["duration"] * RATE)]) for one in row["tracks"]
            ]
            texts = [{one.text for one in self.rows if (one.recording, *one.span) == span} for span in spans]
            assert row.get("text") in {None if None in each else " ".join(each) for each in product(*texts)}
            found += spans
        assert set(found) == {(row.recording, *row.span) for row in self.rows}

    def groups(self, n):
        if all(row.group for row in self.rows):
            loader = wf.Loader(self.corpus, Draws(), batch_rows=2, group_by="group", shuffle=False, workers=0)
            batches = [[self.rows[row.index] for row in batch.rows] for batch in loader]
            assert all(len({row.group for row in batch}) == len(batch) for batch in batches)
            assert Counter(row for batch in batches for row in batch) == Counter(self.rows)

    @property
    def has_text(self):
        return self.rows[0].text is not None or self.rows[0].segments is not None

    def segments(self, n):
        if self.has_text:
            options = {"on_error": "skip"} if n > 1 else {}
            self.both(lambda corpus: corpus.segments(**options), lambda rows: model.segments(rows, skip=n > 1))

    def windows(self, n):
        if not self.has_text:
            return
        seconds = 3 if n % 2 else 6
        options = {"on_error": "skip"} if n > 1 else {}
        self.both(
            lambda corpus: corpus.windows(seconds, **options),
            lambda rows: model.windows(rows, seconds * FRAME_RATE, skip=n > 1),
        )
        # Windows come in the order of their recordings or of their first segments, which the model leaves open.
        waiting = model.grouped(self.rows, lambda row: (row.id, row.label, "/".join(name for name, _ in row.sources)))
        names = {
            place: source.name if self.rows[0].sources else ""
            for source in self.corpus.view.sources()
            for place in source.positions
        }
        assert len(self.corpus) == len(self.rows)
        self.rows = [waiting[row.id, row.get("label"), names[row.index]].pop(0) for row in self.corpus]

    def chunks(self, n):
        length, hop = [(150, 150), (150, 100), (40, 40), (250, 200)][n]
        self.both(
            lambda corpus: corpus.chunks(length / FRAME_RATE, hop=hop / FRAME_RATE, min_seconds=0.3),
            lambda rows: model.chunks(rows, length, hop, 15),
        )

    def save(self, n):
        path = next(self.paths).with_suffix([".jsonl", ".parquet"][n % 2])
        self.both(lambda corpus: corpus.save(path) or wf.open(path), model.stored)

    def prepare(self, n):
        function, options = [(start_of, {}), (starts_of, {"task": Samples(), "batch_seconds": 9})][n % 2]
        options |= {"version": "1", "shard_rows": 99, "workers": 0}
        self.both(
            lambda corpus: wf.prepare(corpus, function, next(self.paths), **options),
            lambda rows: [replace(row, features=row.start) for row in model.stored(rows)],
        )
        assert self.corpus.column("place").to_pylist() == list(range(len(self.rows)))
        assert [span_of(start[0])[1] for start in self.corpus.arrays("features")] == [row.start for row in self.rows]

    def pack(self, n):
        self.knows_sources &= not self.has_tracks
        self.both(lambda corpus: wf.pack(corpus, next(self.paths), workers=0), model.packed)

    def to_pandas(self, n):
        self.both(lambda corpus: wf.open(corpus.to_pandas()), model.stored)

    def reopen(self, n):
        if n % 2:
            self.both(lambda corpus: wf.open(list(corpus)), lambda rows: model.stored(rows, keeps_weights=False))
        else:
            self.corpus = wf.open(pickle.loads(pickle.dumps(self.corpus)))

    def check(self):
        assert [row.id for row in self.corpus] == [row.id for row in self.rows]
        for row, expected in zip(self.corpus, self.rows, strict=True):
            check_row(row, expected)
        for name in self.corpus.columns:
            if name not in ("segments", "words"):  # Arrow gives each dict the keys of all
                assert self.corpus.column(name).to_pylist() == [row[name] for row in self.corpus], name
        if self.rows:
            assert ("features" in self.corpus.prepared) == (self.rows[0].features is not None)
            quotas = {source["name"]: source["epoch_rows"] for source in self.corpus.sources if source["rows"]}
            expected = model.epoch_rows(self.rows)
            assert quotas == pytest.approx(
                expected if self.rows[0].sources else dict.fromkeys(quotas, len(self.rows)), abs=0.501
            )


def items_of(values, start, key):
    def frames(seconds):
        return start + round(seconds * FRAME_RATE, 3)

    return [(frames(item["start"]), frames(item["end"]), item[key], item.get("cut", False)) for item in values]


def check_row(row, expected):
    place = (expected.recording, *expected.span)
    assert span_of(row.audio()) == place
    assert row.duration == pytest.approx((expected.end - expected.start) / FRAME_RATE)
    if row.get("end") is not None:
        assert row["end"] == pytest.approx((expected.end - expected.file_start) / FRAME_RATE)
    assert [row.get(name) for name in ("text", "label", "group")] == [expected.text, expected.label, expected.group]
    assert (row.get("clean") and span_of(row.clip("clean").audio())) == (place if expected.has_pair else None)
    labels = [expected.recording * 1000 + frame for frame in range(*expected.span)]
    assert row.get("km") == (labels if expected.has_labels else None)
    assert items_of(row["words"], expected.start, "word") == list(model.within(expected.words, *expected.span))
    assert (row.get("segments") is None) == (expected.segments is None)
    assert sorted(items_of(row.get("segments", []), expected.start, "text")) == sorted(expected.segments or ())
    assert (row.get("features") and span_of(row.array("features")[0])[1]) == expected.features


STEPS = [
    *("filter", "slice", "sort", "unique", "split", "add", "mix", "balance", "with_columns", "join", "without"),
    *("segments", "windows", "chunks", "save", "prepare", "pack", "to_pandas", "reopen"),
    *("tracks", "concatenate", "groups"),
]


def run_chains(starts, count):
    @settings(max_examples=count)
    @given(
        shape=st.sampled_from(sorted(starts)),
        steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3)), min_size=3, max_size=5),
    )
    def run(shape, steps):
        with tempfile.TemporaryDirectory() as folder:
            chain = Chain(*starts[shape], Path(folder))
            for name, number in steps:
                if chain.rows:
                    getattr(chain, name)(number)
            chain.check()

    run()


def test_chains_of_operations(starts):
    run_chains(starts, 250)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_chains_of_operations(starts):
    run_chains(starts, 5000)
