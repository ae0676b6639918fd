"""What Lhotse's own writers and transforms make, with its own readers as the reference."""

import shutil
from unittest.mock import patch

import lhotse
import numpy as np
import pytest
import soundfile
from helpers import only_batch
from lhotse.features.io import KaldiWriter
from sounds import decibels, speech

import wavefeed as wf
from wavefeed.manifests import text as reading
from wavefeed.manifests.lhotse import simple_items


@pytest.fixture
def cuts(tmp_path):
    """Three segments of speech with little above 3 kHz, where resamplers differ."""
    samples = np.convolve(speech(16_000, 4).ravel(), np.hanning(12) / 6, "same")
    soundfile.write(tmp_path / "it's.flac", samples, 16_000)
    whole = lhotse.Recording.from_file(tmp_path / "it's.flac", recording_id="talk").to_cut()
    whole.supervisions = [
        lhotse.SupervisionSegment(f"s.{n}", "talk", 0.5 + n, 0.9, text=f"words {n}", speaker="anna") for n in range(3)
    ]
    return lhotse.CutSet.from_cuts([whole]).trim_to_supervisions().to_eager()


def assert_labels(corpus, cuts):
    assert [(row.id, row["text"], row["speaker"]) for row in corpus] == [
        (cut.id, cut.supervisions[0].text, "anna") for cut in cuts
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda cuts: cuts.resample(8000),
        lambda cuts: cuts.resample(24_000),
        lambda cuts: cuts.perturb_speed(0.9),
        lambda cuts: cuts.perturb_speed(1.1),
        lambda cuts: cuts.resample(22_050).perturb_speed(1.1),
    ],
)
def test_resampled_and_speed_perturbed_cuts(cuts, tmp_path, change):
    changed = change(cuts).to_eager()
    changed.to_file(tmp_path / "cuts.jsonl.gz")
    corpus = wf.open(tmp_path / "cuts.jsonl.gz")
    assert_labels(corpus, changed)
    for row, cut in zip(corpus, changed, strict=True):
        ours, (theirs,) = row.audio(), cut.load_audio()
        assert abs(len(ours) - len(theirs)) <= 1
        # Lhotse rounds the start to a sample of the file before it resamples, so the two may lie a fraction apart.
        spectra = [np.abs(np.fft.rfft(own[:6000] * np.hanning(6000))) for own in (ours, theirs)]
        assert decibels(*spectra) > 35
        assert decibels(ours[99:6000], theirs[99:6000]) > 15


@pytest.mark.parametrize("opened", ["", "cuts.*.jsonl.gz"])
def test_shar(cuts, tmp_path, opened):
    for n, cut in enumerate(cuts):
        cut.custom = {"score": n}
        cut.target_audio = lhotse.Recording.from_file(tmp_path / "it's.flac")
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac", "target_audio": "wav", "score": "jsonl"}, shard_size=2)
    corpus = wf.open(tmp_path / "shar" / opened)
    theirs = lhotse.CutSet.from_shar(in_dir=tmp_path / "shar").to_eager()
    assert_labels(corpus, theirs)
    for row, cut in zip(corpus, theirs, strict=True):
        assert np.array_equal(row.audio(), cut.load_audio()[0])
        assert np.array_equal(row.clip("target_audio").audio(), cut.target_audio.load_audio()[0])
        assert row["score"] == cut.score
    with pytest.raises(wf.Error, match=r"of a Shar.*Open its folder"):
        wf.Loader(wf.open(tmp_path / "shar/recording.*.tar"), wf.tasks.ASR(), batch_rows=1)
    (tmp_path / "shar/recording.000001.tar").unlink()
    with pytest.raises(wf.Error, match=r"cuts\.000001\.jsonl\.gz:1: .*no recording tar"):
        wf.open(tmp_path / "shar" / opened)


@pytest.mark.parametrize("kept", ["file", "shar", "memory"])
def test_features_by_kaldi_writer(cuts, tmp_path, kept):
    stored = cuts.compute_and_store_features(
        lhotse.Fbank(), tmp_path / "feats", storage_type=KaldiWriter
    ).drop_recordings()
    stored = stored.to_eager()
    if kept == "shar":
        stored.to_shar(tmp_path, {"features": "numpy"})
        corpus = wf.open(tmp_path)
    elif kept == "file":
        stored = lhotse.CutSet.from_cuts(
            [stored[0], stored[2].truncate(offset=0.2, duration=0.65).fill_supervision(shrink_ok=True)]
        )
        stored.to_file(tmp_path / "cuts.jsonl")
        corpus = wf.open(tmp_path / "cuts.jsonl")
    else:
        corpus = wf.open(stored)
    assert_labels(corpus, stored)
    batch = only_batch(corpus, wf.tasks.ASR(), workers=0)
    for frames, length, cut in zip(batch["speech"], batch["speech_lengths"], stored, strict=True):
        np.testing.assert_allclose(frames[:length], cut.load_features(), atol=1e-4)


def test_a_cut_set_in_memory(cuts):
    for given in (cuts, cuts.filter(lambda cut: True), [cut.move_to_memory() for cut in cuts]):
        corpus = wf.open(given)
        assert_labels(corpus, cuts)
        for row, cut in zip(corpus, cuts, strict=True):
            np.testing.assert_allclose(row.audio(), cut.load_audio()[0], atol=1e-4)


def test_its_export_to_kaldi(cuts, tmp_path):
    shutil.copy(tmp_path / "it's.flac", tmp_path / "talk.flac")
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(tmp_path / "talk.flac")])
    lhotse.kaldi.export_to_kaldi(recordings, cuts.decompose()[1], tmp_path / "kaldi")
    corpus = wf.open(tmp_path / "kaldi")
    assert corpus[0]["audio"].startswith("ffmpeg")
    assert np.array_equal([row.audio() for row in corpus], [cut.load_audio()[0] for cut in cuts])


@pytest.mark.parametrize("as_cuts", [True, False])
def test_plain_items_are_read_as_any_others(tmp_path, as_cuts):
    made = []
    for n in range(60):
        source = lhotse.AudioSource("command" if n == 21 else "file", [0, 1] if n == 33 else [0], f"{n}.wav")
        recording = lhotse.Recording(f"r{n}", [source], 16_000, 32_000, 2.0)
        custom = {"texts": ["a", "b"], "path": "p", "snr": n / 2} if n > 9 else None
        custom = {"nested": {str(n): 1}} if n in (45, 46) else custom
        part = lhotse.SupervisionSegment(
            f"s{n}", f"r{n}", 0.5 * (n == 15), 1.5, text="2024-01-02 10:00" if n % 7 else None, custom=custom
        )
        cut = lhotse.MonoCut(f"c{n}", n % 2 / 2, 1.5 + 0.5 * (n == 15), 0, [part], recording=recording)
        made.append(cut.perturb_speed(1.1) if n == 27 else cut)
    kinds = (
        {"cuts": made}
        if as_cuts
        else {"recordings": [cut.recording for cut in made], "supervisions": [cut.supervisions[0] for cut in made]}
    )

    def rows(folder):
        folder.mkdir()
        for kind, items in kinds.items():
            lhotse.serialization.save_to_jsonl((item.to_dict() for item in items), folder / f"{kind}.jsonl")
        return list(map(dict, wf.open(folder)))

    slow = rows(tmp_path / "slow")
    name = "columns_of_cuts" if as_cuts else "columns_of_supervisions"
    read_plain = getattr(simple_items, name)
    results = []

    def noted(*given):
        results.append(read_plain(*given))
        return results[-1]

    with patch.object(reading, "_PASSAGE_BYTES", 600), patch.object(simple_items, name, noted):
        assert rows(tmp_path / "fast") == slow
    assert sum(result is not None for result in results) >= 3


def test_trimmed_cuts_with_a_neighbour(tmp_path):
    def opened(overlap, **options):
        source = lhotse.AudioSource("file", [0], "a.wav")
        cut = lhotse.Recording("a", [source], 16_000, 160_000, 10.0).to_cut()
        cut.supervisions = [
            lhotse.SupervisionSegment(text, "a", start, seconds, text=text)
            for text, start, seconds in [("before", 1, 2 + overlap), ("after", 3, 2)]
        ]
        cut.trim_to_supervisions(**options).to_file(path := tmp_path / f"cuts{overlap}{len(options)}.jsonl")
        return [row["text"] for row in wf.open(path)]

    assert opened(0.01) == ["before", "after"]
    with pytest.raises(wf.Error, match=r"trim_to_supervisions\(keep_overlapping=False\)"):
        opened(0.5)
    assert opened(0.5, keep_overlapping=False) == ["before", "after"]
