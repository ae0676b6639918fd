"""`channel="all"`, from the file through augmenting and tasks to `prepare` and `pack`."""

import numpy as np
import pytest
import soundfile
from command import wavefeed
from helpers import arrays_of, by_soxr, noise, only_batch, write_jsonl

import wavefeed as wf
from wavefeed.augment import Crop, Gain, Noise, Reverb, SpecAugment, Speed
from wavefeed.features import Fbank

STEREO = [noise(1.0, channels=2).T, noise(0.6, seed=1, channels=2).T]


class ByChannel(wf.Task):
    def __init__(self, **options):
        self.audio = wf.AudioInput(channel="all", **options)

    def example(self, row, rng):
        return self.audio.read(row, rng)

    def collate_arrays(self, examples):
        return dict(zip(("speech", "lengths"), self.audio.collate(examples), strict=True))


def corpus_of(folder, *clips):
    folder.mkdir(exist_ok=True)
    for n, samples in enumerate(clips):
        soundfile.write(folder / f"{n}.wav", samples.T, 16_000)
    return wf.open(write_jsonl(folder / "m.jsonl", [{"id": f"u{n}", "audio": f"{n}.wav"} for n in range(len(clips))]))


@pytest.fixture
def stereo(tmp_path):
    return corpus_of(tmp_path / "stereo", *STEREO)


def codec_values(corpus, **options):
    return only_batch(corpus, wf.tasks.CodecAudio(**{"rate": 16_000} | options), workers=0)["input_values"].numpy()


def test_a_codec_gets_each_channel_resampled_and_padded(stereo):
    batch = only_batch(stereo, wf.tasks.CodecAudio(rate=24_000, channel="all", pad_to_multiple_of=512), workers=0)
    assert (batch["input_values"].shape, batch["len_audio"].tolist()) == ((2, 2, 24_064), [[24_000], [14_400]])
    assert batch["padding_mask"].sum(1).tolist() == [24_000, 14_400]
    for values, samples in zip(batch["input_values"].numpy(), STEREO, strict=True):
        wanted = by_soxr(samples.T, 16_000, 24_000).T
        np.testing.assert_allclose(values[:, : wanted.shape[1]], wanted, atol=1e-4)
        assert not values[:, wanted.shape[1] :].any()
    np.testing.assert_array_equal(codec_values(stereo, channel=1)[0], STEREO[0][1:])


def test_clips_with_other_counts_of_channels_are_repeated_or_refused(tmp_path):
    corpus = corpus_of(tmp_path, STEREO[0], STEREO[0][0], noise(1, channels=3).T)
    np.testing.assert_array_equal(codec_values(corpus[:2], channel="all", channels=2)[1], STEREO[0][[0, 0]])
    with pytest.raises(wf.Error, match="channels="):
        codec_values(corpus[:2], channel="all")
    with pytest.raises(wf.Error, match="row 'u2': it has 3 channels"):
        codec_values(corpus, channel="all", channels=2)


@pytest.mark.parametrize("augmentation", [Speed([0.9, 1.1]), Gain(), Crop(0.25)], ids=lambda own: type(own).__name__)
def test_each_channel_is_changed_as_it_would_be_alone(stereo, augmentation):
    together = codec_values(stereo, channel="all", augment=[augmentation])
    for channel in (0, 1):
        alone = codec_values(stereo, channel=channel, augment=[augmentation])
        np.testing.assert_allclose(together[:, channel], alone[:, 0], atol=1e-6)


@pytest.mark.parametrize("channels", [1, 2])
def test_noise_goes_channel_by_channel_or_into_each(tmp_path, channels):
    sound = noise(1, seed=5, channels=channels).T
    added = Noise(corpus_of(tmp_path, sound), snr=10)(STEREO[0], 16_000, np.random.default_rng(0)) - STEREO[0]
    scale = np.sqrt(np.mean(STEREO[0] ** 2) / np.mean(sound**2) / 10)
    np.testing.assert_allclose(added, np.broadcast_to(sound * scale, added.shape), atol=1e-6)


def test_a_room_keeps_the_delay_between_its_channels(tmp_path):
    response = np.zeros((2, 400), np.float32)
    response[0, 100], response[1, 107] = 0.5, 0.25
    wet = Reverb(corpus_of(tmp_path, response))(STEREO[0], 16_000, np.random.default_rng(0))
    wanted = np.stack([STEREO[0][0], np.pad(STEREO[0][1], (7, 0))[:-7] / 2])
    np.testing.assert_allclose(wet, wanted * np.sqrt(np.mean(STEREO[0] ** 2) / np.mean(wanted**2)), atol=1e-5)


def test_an_augmentation_may_not_lose_a_channel(stereo):
    with pytest.raises(wf.Error, match="must keep the channels"):
        codec_values(stereo, channel="all", augment=[lambda samples, rate, rng: samples.mean(axis=0)])


def test_features_are_of_each_channel_and_share_their_masks(stereo):
    batch = only_batch(stereo, ByChannel(features=Fbank()), workers=0)
    assert (batch["speech"].shape, batch["lengths"].tolist()) == ((2, 2, 98, 80), [98, 58])
    np.testing.assert_allclose(batch["speech"][1, 1, :58], Fbank()(np.ascontiguousarray(STEREO[1][1])), atol=1e-4)
    masked = only_batch(stereo, ByChannel(features=Fbank(), augment=[SpecAugment(fill=-99)]), workers=0)["speech"]
    assert (masked == -99).any()
    assert ((masked[:, 0] == -99) == (masked[:, 1] == -99)).all()


def test_prepared_channels_give_the_same_batch(stereo, tmp_path):
    wavefeed(
        "prepare", tmp_path / "stereo/m.jsonl", "fbank", tmp_path / "out", "--channel=all", "--cmvn", "--workers=0"
    )
    stored = wf.open(tmp_path / "out")
    arrays = arrays_of(stored)
    assert [array.shape for array in arrays.values()] == [(2, 98, 80), (2, 58, 80)]
    assert wf.check(stored).ok
    computed = only_batch(stereo, ByChannel(features=Fbank()), workers=0)
    for corpus in (stored, wf.pack(stored, tmp_path / "packed", workers=0)):
        assert only_batch(corpus, ByChannel(), workers=0)["speech"].equal(computed["speech"])
    normalised = only_batch(stored, ByChannel(features=Fbank(cmvn=tmp_path / "out/am.mvn")), workers=0)["speech"]
    frames = np.concatenate([normalised[0].reshape(-1, 80), normalised[1, :, :58].reshape(-1, 80)])
    np.testing.assert_allclose([frames.mean(axis=0), frames.std(axis=0) - 1], 0, atol=1e-3)
    with pytest.raises(wf.Error, match="stored with channel='all'"):
        wf.Loader(stored, wf.tasks.ASR(), batch_rows=1)


def test_pack_keeps_the_channels_of_what_it_encodes(stereo, tmp_path):
    chunks = stereo[:1].chunks(0.5)
    for name, options, channels in [("mono", {"channel": "mono"}, 1), ("all", {}, 2)]:
        packed = wf.pack(chunks, tmp_path / name, codec="flac", workers=0, **options)
        joined = np.concatenate([row.audio(channel="all") for row in packed], axis=1)
        np.testing.assert_allclose(joined, STEREO[0] if channels == 2 else STEREO[0].mean(0)[None], atol=2**-15)
