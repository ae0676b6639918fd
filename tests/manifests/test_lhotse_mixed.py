"""Lhotse's mixed cuts and its features in lilcom, against Lhotse itself."""

import lhotse
import numpy as np
import pytest
import soundfile
from helpers import noise
from lhotse.cut import MixedCut, MixTrack

import wavefeed as wf


@pytest.fixture(scope="module")
def cuts(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("cuts"), []
    for number, (seconds, channels) in enumerate([(2, None), (1.23456, None), (13, None), (1, 2)]):
        soundfile.write(
            folder / f"{number}.flac", noise(seconds, seed=number, channels=channels) / (number + 1), 16_000
        )
        cut = lhotse.Recording.from_file(folder / f"{number}.flac").to_cut()
        labels = {"text": f"text {number}", "speaker": f"s{number}", "channel": cut.channel}
        cut.supervisions = [lhotse.SupervisionSegment(f"u{number}", cut.recording_id, 0.1, 0.8, **labels)]
        made.append(cut)
    return made


MIXES = {
    "mixed": lambda a, b, c, d: a.mix(b, offset_other_by=1.30003, snr=7),
    "appended": lambda a, b, c, d: a.append(b).append(c.truncate(offset=3, duration=1), snr=-3),
    "padded": lambda a, b, c, d: b.pad(3),
    "padded on both sides": lambda a, b, c, d: b.pad(3.5, direction="both").mix(a, snr=10),
    "padding": lambda a, b, c, d: b.pad(3).tracks[1].cut,
    "volume": lambda a, b, c, d: a.truncate(offset=0.05, duration=1).perturb_volume(1.7),
    "volume of a mix": lambda a, b, c, d: a.perturb_volume(0.2).mix(b, snr=3).perturb_volume(3),
    "truncated": lambda a, b, c, d: a.mix(c, offset_other_by=1.5, snr=0).truncate(offset=1, duration=4),
    "nested": lambda a, b, c, d: MixedCut("n", [MixTrack(c), MixTrack(a.mix(b, 0.5, snr=4), offset=12.1, snr=6)]),
    "stereo": lambda a, b, c, d: a.mix(d, offset_other_by=0.2, snr=2),
    "first has a ratio": lambda a, b, c, d: MixedCut("f", [MixTrack(a, snr=9), MixTrack(b, offset=1)]),
    "first is the reference": lambda a, b, c, d: MixedCut(
        "r", [MixTrack(a, snr=9, is_snr_reference=True), MixTrack(b, snr=1)]
    ),
    "muted": lambda a, b, c, d: MixedCut(
        "m", [MixTrack(c, is_snr_reference=True, mute=True), MixTrack(b, snr=5), MixTrack(a, mute=True)]
    ),
}


@pytest.mark.parametrize("name", MIXES)
def test_a_mixed_cut_has_lhotses_samples_and_supervisions(cuts, tmp_path, name):
    cut = MIXES[name](*cuts)
    lhotse.CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    supervisions = sorted(cut.supervisions, key=lambda one: one.start)
    for (row,) in (wf.open(tmp_path / "cuts.jsonl"), wf.open([cut])):
        assert (row.id, row.duration) == (cut.id, pytest.approx(cut.duration))
        np.testing.assert_allclose(row.audio(channel="all"), cut.load_audio(), atol=1e-6)
        np.testing.assert_allclose(row.audio(), cut.load_audio().mean(axis=0), atol=1e-6)
        assert [(one["start"], one["end"], one["text"], one["speaker"]) for one in row.get("segments", [])] == [
            (pytest.approx(one.start), pytest.approx(one.end), one.text, one.speaker) for one in supervisions
        ]
        assert row.get("text", "") == " ".join(one.text for one in supervisions)


@pytest.mark.parametrize("writer", ["LilcomChunkyWriter", "LilcomFilesWriter", "shar", "memory"])
def test_features_in_lilcom(cuts, tmp_path, writer):
    with getattr(lhotse, writer, lhotse.LilcomChunkyWriter)(tmp_path / "features") as storage:
        whole = cuts[2].compute_and_store_features(lhotse.Fbank(), storage).drop_recording().drop_supervisions()
    if writer == "memory":
        whole.features = whole.features.move_to_memory(lilcom=True)
    given = lhotse.CutSet.from_cuts([whole, whole.truncate(offset=5.5, duration=6), whole.truncate(duration=1)])
    if writer == "shar":
        (tmp_path / "shar").mkdir()
        given.to_shar(tmp_path / "shar", fields={"features": "lilcom"})
        corpus, given = wf.open(tmp_path / "shar"), lhotse.CutSet.from_shar(in_dir=tmp_path / "shar")
    elif writer == "memory":
        corpus = wf.open(list(given))
    else:
        given.to_file(tmp_path / "cuts.jsonl")
        corpus = wf.open(tmp_path / "cuts.jsonl")
    for row, cut in zip(corpus, given, strict=True):
        (frames,) = wf.tasks.ASR().collate([wf.tasks.ASR().example(row, np.random.default_rng())])["speech"]
        np.testing.assert_array_equal(frames, cut.load_features())


def test_damaged_lilcom_is_an_error(tmp_path):
    (tmp_path / "a.llc").write_bytes(b"L\0" + bytes(range(99)))
    with pytest.raises(wf.Error, match="not a matrix in lilcom"):
        wf.Clip(f"{tmp_path}/a.llc#lilcom=0").stored_features()
