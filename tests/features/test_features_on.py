"""The batched features equal the workers' own. The same code runs on a GPU, where there is one."""

import pickle
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch
from helpers import Numbers, assert_same_batches, make_corpus, noise
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.augment import Gain, SpecAugment, Speed
from wavefeed.demo.files import MANIFEST
from wavefeed.features import Fbank, LogMel, WhisperMel
from wavefeed.tasks import ASR, CTC, Captioning, SpeechLLM, SpeechToSpeech, Whisper

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
MASKS = [Speed(), SpecAugment(time_warp=4, p=0.7), SpecAugment(fill=-1, freq_width=5, p=0.5)]


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


def assert_alike(these, those, device):
    assert type(these) is type(those)
    if isinstance(those, dict):
        assert list(these) == list(those)
        for key in those:
            assert_alike(these[key], those[key], device)
    elif isinstance(those, torch.Tensor):
        assert (these.device.type, these.is_contiguous()) == (device, True)
        torch.testing.assert_close(these.cpu(), those, rtol=1e-4, atol=1e-2)
        assert (
            not those.numel()
            or ((these.cpu().double() - those.double()).abs() / (1 + those.double().abs())).mean() < 1e-5
        )
    else:
        assert these == those


def assert_same_epoch(corpus, task, device, workers=0):
    later = wf.Loader(corpus, task, batch_rows=7, features_on=device, workers=workers)
    for this, that in zip(later, wf.Loader(corpus, task, batch_rows=7, workers=0), strict=True):
        assert (this.ids, this.num_targets) == (that.ids, that.num_targets)
        assert_alike(this, that, device)


@pytest.mark.parametrize("augment", [[], MASKS], ids=["plain", "masked"])
@pytest.mark.parametrize(
    "features",
    [
        Fbank(),
        Fbank(window="hamming", dither=1, lfr=(7, 6), use_energy=True, energy_floor=1),
        Fbank(snip_edges=False, round_to_power_of_two=False, remove_dc_offset=False, preemphasis=0, rate=8000),
        Fbank(use_power=False, use_log=False, n_mels=23, lfr=(2, 3)),
        LogMel(),
        LogMel(fft_size=511, window_length=400, hop=100),
        WhisperMel(n_mels=128),
    ],
)
def test_every_extractor(manifest, device, features, augment):
    assert_same_epoch(wf.open(manifest)[:20], ASR(features=features, augment=augment), device)


def test_speech_with_funasrs_cmvn_in_workers(samples, device):
    features = Fbank(window="hamming", lfr=(7, 6), cmvn=samples / "funasr/am.mvn")
    assert_same_epoch(wf.open(MANIFEST)[:30], ASR(features=features, augment=MASKS), device, workers=2)


def test_whisper_up_to_its_whole_window(tmp_path, device):
    tokenizer = byte_bpe([f"<|{name}|>" for name in ("en", "transcribe", "notimestamps")])
    corpus = wf.open(make_corpus(tmp_path, [30, 29.998, 29.97, 0.005]))
    assert_same_epoch(corpus, Whisper(tokenizer, language="en", augment=MASKS[1:]), device)


@pytest.mark.parametrize(
    "task",
    [
        SpeechLLM(Numbers(), features=Fbank(), pack=300),
        SpeechLLM(Numbers(), features=Fbank(), layout="aligned"),
        Captioning(Numbers(), features=LogMel()),
        SpeechToSpeech(reduction_factor=3, augment=[Gain()]),
        SpeechToSpeech(layout="huggingface", reduction_factor=4),
    ],
)
def test_every_task_with_features(manifest, device, task):
    corpus = wf.open(manifest).with_columns(
        target_audio=lambda row: f"{39 - int(row.id[1:])}.wav", speaker_embedding=lambda row: np.ones(512)
    )
    assert_same_epoch(corpus, task, device)


def test_autocast_changes_nothing_and_a_resume_is_exact(manifest, device):
    def make():
        task = ASR(features=Fbank(), augment=MASKS)
        return wf.Loader(wf.open(manifest), task, batch_seconds=4, features_on=device, workers=0)

    with torch.autocast(device, torch.bfloat16):
        first = list(islice(loader := make(), 3))
    (resumed := pickle.loads(pickle.dumps(loader))).load_state_dict(loader.state_dict())
    assert_same_batches(*([batch.to("cpu") for batch in own] for own in (first + list(resumed), make())))


def test_a_bad_row_is_still_named_and_skipped(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.3, 0.01, 0.3]))
    soundfile.write(tmp_path / "2.wav", noise(0.3) * 1e9, 16_000, "FLOAT")  # loud, but not too loud to be read
    task = ASR(features=Fbank(), augment=[wf.augment.Gain(40)])
    loader = wf.Loader(corpus, task, batch_rows=3, features_on="cpu", on_error="skip")
    assert [batch.ids for batch in loader] == [["u0"]]
    causes = dict(loader.skipped)
    assert ("too short" in causes["u1"], "would not be finite" in causes["u2"]) == (True, True)


def test_what_cannot_be_left_for_later_is_refused(manifest, tmp_path):
    class Normalised(ASR):
        def collate(self, examples):
            batch = super().collate(examples)
            return batch | {"speech": batch["speech"] - batch["speech"].mean()}

    corpus = wf.open(manifest)[:2]
    for rows, task in [
        (corpus, ASR()),
        (corpus, CTC()),
        (corpus, ASR(features=abs)),
        (corpus, Normalised(features=Fbank())),
        (wf.prepare(corpus, "fbank", tmp_path), ASR(features=Fbank())),
    ]:
        with pytest.raises(ValueError, match="features_on="):
            wf.Loader(rows, task, batch_rows=2, features_on="cpu")
