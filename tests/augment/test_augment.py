import json
from collections import Counter
from itertools import islice

import cloudpickle
import numpy as np
import pytest
import soundfile
import torch
from helpers import Numbers, assert_same_batches, make_corpus, noise, on_ranks, only_batch, table_of, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import wavefeed as wf
from wavefeed.augment import Crop, Gain, Noise, Reverb, SpecAugment, Speed
from wavefeed.features import Fbank, WhisperMel
from wavefeed.plan.order import Position
from wavefeed.tasks import ASR, CTC, Captioning, CodecAudio, SpeechLLM, SpeechToSpeech

RATE = 16_000


def rng(seed=0):
    return np.random.default_rng(seed)


def sounds(folder, clips, rate=RATE):
    folder.mkdir()
    for number, samples in enumerate(clips):
        soundfile.write(folder / f"{number}.wav", samples, rate, "FLOAT")
    return wf.open(folder)


def decibels(wanted, unwanted):
    return 10 * np.log10(np.mean(np.float64(wanted) ** 2) / np.mean(np.float64(unwanted) ** 2))


def pitch(samples):
    return np.abs(np.fft.rfft(samples * np.hanning(len(samples)), 1 << 20)).argmax() * RATE / 2**20


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    noises = sounds(folder / "noises", [noise(0.1, seed=1), noise(9, seed=2)])
    rooms = sounds(folder / "rooms", [noise(0.05, seed=n) * np.geomspace(1, 0.01, 800) for n in (3, 4)])
    return [Speed(), Reverb(rooms, p=0.5), Noise(noises), Gain(), SpecAugment(time_warp=3)]


@pytest.mark.parametrize("snr", [-10, 0, 13.5, 40])
@pytest.mark.parametrize(("seconds", "rate"), [(0.13, RATE), (2, RATE), (2.2, 8000), (20, 44_100)])
def test_the_measured_snr_is_the_one_asked_for(tmp_path, snr, seconds, rate):
    uneven = noise(seconds, rate) * np.linspace(0.02, 1, round(seconds * rate))
    clean, step = noise(2, seed=9) / 3, Noise(sounds(tmp_path / "noise", [uneven], rate), snr=snr)
    for seed in range(3):
        added = step(clean, RATE, rng(seed)) - clean
        assert decibels(clean, added) == pytest.approx(snr, abs=0.01)
        assert all(part.any() for part in np.split(added, 50))


def test_the_snr_is_drawn_evenly_from_its_range_on_real_music(samples):
    clean = wf.load_audio(samples / "lhotse/test/fixtures/ljspeech/storage/LJ002-0020.wav", rate=RATE)[0]
    step = Noise(wf.open(samples / "music/*.ogg"), snr=(5, 15))
    for seed in range(12):
        _, drawn = (replay := rng(seed)).random(), replay.uniform(5, 15)
        assert decibels(clean, step(clean, RATE, rng(seed)) - clean) == pytest.approx(drawn, abs=0.01)


def test_silence_gives_finite_output(tmp_path):
    silence, clean = np.zeros(RATE, np.float32), noise(1)
    quiet, mixed = sounds(tmp_path / "quiet", [silence]), sounds(tmp_path / "mixed", [silence, noise(1, seed=1)])
    for kind in (Noise, Reverb):
        assert (kind(quiet)(clean, RATE, rng()) == clean).all()
        assert (kind(mixed)(silence, RATE, rng()) == 0).all()
    for seed in range(10):  # silent noise is drawn again
        assert decibels(clean, Noise(mixed, snr=10)(clean, RATE, rng(seed)) - clean) == pytest.approx(10, abs=0.01)


def test_a_mixture_of_noises_keeps_its_weights(tmp_path):
    parts = [sounds(tmp_path / "up", [np.full(100, 0.1)]), sounds(tmp_path / "down", [np.full(100, -0.1)] * 9)]
    step, clean = Noise(wf.mix(parts, weights=[3, 1], by="rows", until="all")), noise(0.01)
    assert np.mean([(step(clean, RATE, rng(n)) - clean)[0] > 0 for n in range(400)]) == pytest.approx(0.75, abs=0.07)


def test_a_bad_noise_is_named_with_the_row(manifest, tmp_path):
    step = Noise(sounds(tmp_path / "noise", [noise(1)]))
    (tmp_path / "noise/0.wav").unlink()
    with pytest.raises(wf.Error, match=r"row 'u0': the noise .*noise/0\.wav does not exist"):
        only_batch(wf.open(manifest)[:1], ASR(augment=[step]))


@pytest.mark.parametrize("factor", [0.9, 1.0, 1.1, 1.037, 1.0123456789, 0.25, 4])
def test_speed_changes_length_and_pitch(factor):
    tone = np.sin(2 * np.pi * 440 * np.arange(3 * RATE + 1) / RATE).astype(np.float32)
    changed = Speed([factor])(tone, RATE, rng())
    assert 0 <= len(tone) / factor - len(changed) < 1
    assert pitch(changed) == pytest.approx(440 * factor, abs=0.05)
    ideal = np.sin(2 * np.pi * 440 * factor * np.arange(len(changed)) / RATE)
    np.testing.assert_allclose(changed[1000:-1000], ideal[1000:-1000], atol=2e-3)


def test_gain_and_its_probability():
    clean = noise(0.1)
    np.testing.assert_allclose(Gain(20)(clean, RATE, rng()), 10 * clean, rtol=1e-6)
    gains = np.array([decibels(Gain((2, 8), p=0.25)(clean, RATE, rng(seed)), clean) for seed in range(600)])
    assert (gains > 0).mean() == pytest.approx(0.25, abs=0.05)
    assert 2 <= gains[gains > 0].min() < 2.3 < 7.7 < gains.max() <= 8
    assert (clean == noise(0.1)).all()


@pytest.mark.parametrize("name", ["sim_1ch.wav", "real_8ch.wav"])
@pytest.mark.parametrize("seconds", [0.01, 0.7, 21])
def test_reverberation_equals_scipys_convolution(samples, name, seconds):
    path = samples / "lhotse/test/fixtures/rir" / name
    response, rate = soundfile.read(path, always_2d=True)
    clean, peak = noise(seconds, rate), np.abs(response[:, 0]).argmax()
    wet = signal.fftconvolve(clean, response[:, 0])[peak : peak + len(clean)]
    expected = wet * np.sqrt(np.mean(clean**2) / np.mean(wet**2))
    np.testing.assert_allclose(Reverb(wf.open(path))(clean, rate, rng()), expected, atol=1e-5)


@pytest.mark.parametrize("steps", [[Crop(0.5)], [Gain(0), Crop(0.5)]])
@pytest.mark.parametrize("segment", [{}, {"offset": 1.0, "duration": 2.0}])
def test_a_crop_is_any_stretch_of_the_row(tmp_path, steps, segment):
    soundfile.write(tmp_path / "ramp.wav", np.arange(4 * RATE) / 2**16, RATE, "FLOAT")
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "ramp.wav"} | segment] * 200))
    (batch,) = wf.Loader(corpus, ASR(augment=steps), batch_seconds=100, workers=0)
    places = batch["speech"].numpy() * 2**16
    assert places.shape == (200, RATE // 2)
    assert (np.diff(places) == 1).all()
    first, last = (RATE, 3 * RATE) if segment else (0, 4 * RATE)
    assert first <= places.min() < first + 2000
    assert last - 2000 < places.max() < last


def test_audio_is_never_cropped_under_a_transcript(manifest):
    corpus, crop = wf.open(manifest), [Crop(0.3)]
    for make in (
        lambda: wf.Loader(corpus, ASR(augment=crop), batch_rows=4),
        lambda: ASR(augment=crop).example(corpus[0], rng()),
        lambda: wf.Loader(corpus, CTC(Numbers(), augment=crop), batch_rows=4),
        lambda: SpeechLLM(Numbers(), augment=crop),
        lambda: SpeechToSpeech(augment=crop),
        lambda: Captioning(Numbers(), timed=True, augment=crop),
    ):
        with pytest.raises(wf.Error, match="kept whole"):
            make()
    assert only_batch(corpus, CTC(augment=crop))["input_values"].shape == (40, 4800)
    assert only_batch(corpus, CodecAudio(rate=RATE, augment=crop))["input_values"].shape == (40, 1, 4800)
    assert only_batch(corpus, Captioning(Numbers(), augment=crop))["speech"].shape == (40, 4800)


def test_speech_to_speech_changes_the_source_alone(manifest):
    corpus = wf.open(manifest)[:3].with_columns(target_audio="7.wav", speaker_embedding=lambda row: [0.0] * 512)
    plain, fast = (only_batch(corpus, SpeechToSpeech(augment=steps)) for steps in ([], [Speed([2])]))
    assert torch.equal(fast["src_lengths"], plain["src_lengths"] // 2)
    assert torch.equal(fast["target"], plain["target"])


def test_masks_are_bands_and_spans_within_their_limits():
    frames, step = rng().normal(5, 1, (300, 80)).astype(np.float32), SpecAugment(freq_masks=1, time_masks=1, fill=0)
    sizes = []
    for seed in range(300):
        masked = step(frames, rng(seed))
        spans, bands = (masked == 0).all(axis=1), (masked == 0).all(axis=0)
        assert (masked == np.where(spans[:, None] | bands, 0, frames)).all()
        assert all(np.ptp(np.flatnonzero(run)) + 1 == run.sum() for run in (spans, bands) if run.any())
        sizes.append((spans.sum(), bands.sum()))
    assert np.min(sizes, axis=0).tolist() == [0, 0]
    assert np.max(sizes, axis=0).tolist() == [60, 27]
    changed = (masked := SpecAugment()(frames, rng(1)))[masked != frames]
    assert changed == pytest.approx(frames.mean())


def test_a_time_warp_moves_one_frame_and_keeps_the_ends():
    ramp = np.repeat(np.arange(200, dtype=np.float32)[:, None], 3, axis=1)
    moves = set()
    for seed in range(200):
        warped = SpecAugment(freq_masks=0, time_masks=0, time_warp=5)(ramp, rng(seed))[:, 0]
        assert (warped[0], warped[-1]) == (0, 199)
        assert (np.diff(warped) > 0).all()
        assert (np.abs(np.diff(warped, 2)) > 1e-3).sum() <= 1
        moves.add(round(max(warped - ramp[:, 0], key=abs)))
    assert moves == set(range(-5, 6))


@pytest.mark.parametrize("features", [Fbank(), Fbank(lfr=(3, 2)), WhisperMel()])
def test_masks_stay_off_the_padding(manifest, features):
    corpus = wf.open(manifest)[:8]
    plain, masked = (
        only_batch(corpus, ASR(features=features, augment=steps)) for steps in ([], [SpecAugment(fill=99)])
    )
    for before, after, length in zip(plain["speech"], masked["speech"], plain["speech_lengths"], strict=True):
        assert torch.equal(before[length:], after[length:])
        hidden = (after[:length] == 99).reshape(length, -1, 80)
        assert hidden.any()
        assert (hidden == hidden[:, :1]).all()


def test_draws_differ_by_row_epoch_and_repeat(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(0.1), RATE)
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"id": str(n), "audio": "a.wav"} for n in range(6)]))
    mixture = wf.mix([corpus[:2], corpus[2:]], weights=[3, 1], by="rows", until="all")
    loader = wf.Loader(mixture, ASR(augment=[Speed(), Gain()]), batch_rows=4, workers=0)
    visits = [clip[:50].numpy().tobytes() for _ in range(3) for batch in loader for clip in batch["speech"]]
    assert len(set(visits)) == len(visits) == 48


def test_batches_depend_on_neither_workers_nor_ranks_and_resume_exactly(manifest, everything):
    def make(workers=0, **ranks):
        task = ASR(features=Fbank(dither=1), augment=everything)
        return wf.Loader(wf.open(manifest), task, batch_seconds=3, workers=workers, **ranks)

    def by_id(batches):
        real = (batch for batch in batches if not batch.filler)
        return {
            key: frames[:length].numpy().tobytes()
            for batch in real
            for key, frames, length in zip(batch.ids, batch["speech"], batch["speech_lengths"], strict=True)
        }

    whole = list(loader := make())
    assert loader.stats()["audio_seconds"] == pytest.approx(wf.open(manifest).durations.sum())
    assert not set(by_id(whole).values()) & set(by_id(loader).values())
    assert_same_batches(list(make(workers=2)), whole)
    for steps in (1, 4, len(whole) - 1):
        first = list(islice(loader := make(), steps))
        (resumed := make()).load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert_same_batches(first + list(resumed), whole)
    first, state = on_ranks(make, 2, steps=2)
    assert by_id(first + on_ranks(make, 3, state)[0]) == by_id(whole)
    other = wf.Loader(wf.open(manifest), ASR(augment=[Speed([0.9, 1.0])]), batch_seconds=3)
    with pytest.raises(wf.Error, match="speeds"):
        other.load_state_dict(state)


@pytest.mark.parametrize("shuffle", [True, False])
def test_the_budget_and_len_hold_after_a_change_of_speed(manifest, shuffle):
    corpus, speeds = wf.open(manifest), {}
    loader = wf.Loader(corpus, ASR(augment=[Speed([0.5, 1, 2])]), batch_seconds=4, shuffle=shuffle, workers=0)
    for epoch in range(25):
        loader.set_epoch(epoch)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(key for batch in batches for key in batch.ids) == sorted(row.id for row in corpus)
        for batch in batches:
            assert batch["speech"].numel() <= 4 * RATE
            for row, length in zip(batch.rows, batch["speech_lengths"].tolist(), strict=True):
                speeds.setdefault(row.id, set()).add(round(row.duration * RATE / length, 2))
    assert all(own == {0.5, 1, 2} for own in speeds.values())
    assert 3.5 * RATE < max(batch["speech"].numel() for batch in loader.heaviest()) <= 4 * RATE
    with pytest.raises(wf.Error, match="costs 2 seconds"):
        wf.Loader(corpus, ASR(augment=[Speed([0.5, 1])]), batch_seconds=1.99)


def test_a_budget_in_tokens_holds_too(manifest):
    task = SpeechLLM(Numbers(), features=Fbank(), augment=[Speed([0.7, 1.3])])
    loader = wf.Loader(wf.open(manifest), task, batch_tokens=400, workers=0)
    assert 330 < max(batch["input_ids"].numel() for _ in range(5) for batch in loader) <= 400


def planned_seconds(loader, corpus, factors, epoch):
    """Each batch's rows' seconds at the planned speeds."""
    steps = list(loader._sampler.order.steps(Position(epoch, 0), loader._ranks))
    return steps, [corpus.durations[step.rows] / np.array(factors)[step.variants] for step in steps]


def test_speeds_add_no_padding_and_are_equally_likely(tmp_path):
    corpus = table_of(tmp_path / "t.jsonl", rng().lognormal(np.log(7), 0.6, 30_000).clip(1, 30))
    loader = wf.Loader(corpus, ASR(augment=[Speed()]), batch_seconds=200)
    steps, batches = planned_seconds(loader, corpus, Speed().factors, 0)
    assert 1 - sum(map(sum, batches)) / sum(len(batch) * max(batch) for batch in batches) < 0.012
    assert Counter(variant for step in steps for variant in step.variants) == dict.fromkeys(range(3), 10_000)


@settings(max_examples=40)
@given(
    st.lists(st.floats(0.1, 9), min_size=2, max_size=60),
    st.lists(st.sampled_from([0.5, 0.9, 1.1, 2.0]), min_size=2, max_size=4, unique=True),
    st.sampled_from([None, 0.2, 1, 7]),
)
def test_any_mixture_at_any_speeds_keeps_its_budget_and_quotas(tmp_path_factory, seconds, factors, weight):
    corpus = table_of(tmp_path_factory.mktemp("t") / "t.jsonl", seconds)
    corpus = wf.mix([corpus[::2], corpus[1::2]], weights=[weight, 1], by="rows") if weight else corpus
    varied, plain = (wf.Loader(corpus, ASR(augment=steps), batch_seconds=25) for steps in ([Speed(factors)], []))
    for epoch in range(3):
        steps, batches = planned_seconds(varied, corpus, factors, epoch)
        assert len(steps) == len(varied)
        assert all(len(batch) * max(batch) <= 25 + 1e-9 for batch in batches)
        visits = [visit for step in steps for visit in zip(step.rows.tolist(), step.repeats, strict=True)]
        assert len(set(visits)) == len(visits) == plain._sampler.order.visits


def test_a_plain_function_is_an_augmentation(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.1]))
    batch = only_batch(corpus, ASR(augment=[Gain(20), lambda samples, rate, rng: -samples]))
    np.testing.assert_allclose(batch["speech"][0], -10 * noise(0.1), rtol=1e-6)
    with pytest.raises(wf.Error, match="row 'u0': an augmentation gave NaN"):
        only_batch(corpus, ASR(augment=[lambda samples, rate, rng: samples * np.nan]))
    with pytest.raises(wf.Error, match="Give the task features="):
        only_batch(corpus, ASR(augment=[SpecAugment()]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Speed([]),
        lambda: Speed([90, 110]),
        lambda: Speed("0.9"),
        lambda: Gain((6, -6)),
        lambda: Gain(p=50),
        lambda: Crop(0),
        lambda: Noise("musan"),
        lambda: SpecAugment(time_share=20),
        lambda: ASR(augment=[Speed]),
        lambda: ASR(augment=Speed()),
        lambda: ASR(augment=[Speed(), Speed()]),
        lambda: CTC(augment=[SpecAugment()]),
    ],
)
def test_wrong_settings_are_refused_at_once(make):
    with pytest.raises(ValueError, match=r"must|more than one|Remove it from augment="):
        make()


@pytest.mark.parametrize("factor", [0.25, 0.9, 0.95, 0.99, 1.05, 1.1, 1.037, 2, 3.7])
def test_speed_keeps_the_pass_band_flat_and_aliasing_below_90_db(factor):
    for share in np.linspace(0.01, 0.999, 80):  # of Nyquist
        changed = Speed([factor])(np.sin(np.pi * share * np.arange(8000)), RATE, rng())
        middle = np.arange(400, len(changed) - 400)
        tone = np.c_[np.sin(np.pi * share * factor * middle), np.cos(np.pi * share * factor * middle)]
        kept = np.linalg.lstsq(tone, changed[middle], rcond=None)[0] * (share * factor < 1)
        assert decibels(changed[middle] - tone @ kept, [0.5**0.5]) < -90
        if share * max(1, factor) <= 0.9:
            assert abs(20 * np.log10(kept[0])) < 0.1
            assert abs(kept[1]) < 1e-3  # no delay


@pytest.mark.parametrize("length", [1, 4, 5, 87, 703, 704, 705])
def test_speed_at_the_ends_of_a_clip(length):
    clip = noise(1)[:length]
    alone, followed = (Speed([1.1])(samples, RATE, rng()) for samples in (clip, np.pad(clip, (0, 2000))))
    assert len(alone) == (length if length < 5 else length * 10 // 11)
    assert length < 5 or (alone == followed[: len(alone)]).all()


@pytest.mark.parametrize("kept_seconds", [0, 7, 100])
def test_noises_are_decoded_once_as_far_as_they_fit_and_no_row_depends_on_that(sounds, monkeypatch, kept_seconds):
    monkeypatch.setattr("wavefeed.augment.sounds._KEPT_SAMPLES", kept_seconds * 16_000)
    corpus = wf.open([{"audio": str(sounds[name])} for name in ("stereo.mp3", "silk.opus")])
    clip = noise(1)
    expected = [wf.augment.Noise(corpus)(clip, 16_000, np.random.default_rng(seed)) for seed in range(12)]

    decoded = []
    load = wf.Clip.decoded
    monkeypatch.setattr(wf.Clip, "decoded", lambda clip, *rest: decoded.append(clip.location) or load(clip, *rest))
    augmentation = wf.augment.Noise(corpus)
    size = len(cloudpickle.dumps(augmentation))
    for seed in reversed(range(12)):
        assert np.array_equal(augmentation(clip, 16_000, np.random.default_rng(seed)), expected[seed])
    once = [decoded.count(row.path("audio")) == 1 for row in corpus]
    assert once == [kept_seconds >= 6, kept_seconds >= 12]
    assert len(cloudpickle.dumps(augmentation)) < size + 1000
