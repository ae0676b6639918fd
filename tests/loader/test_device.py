"""Where batches arrive: with a stand-in for CUDA, and on a real GPU where there is one."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import assert_same_batches, output_of, start_script
from stand_ins import ArrayDraws

import wavefeed as wf
from wavefeed.preparation.work.precision import without_tf32


class Cuda:
    """As in PyTorch, each thread has a GPU that is 0 at first, and asking for it or choosing it starts CUDA."""

    def __init__(self):
        self.started = False
        self.pins = []
        self._thread = threading.local()

    def is_available(self):
        return True

    def is_initialized(self):
        return self.started

    def current_device(self):
        self.started = True
        return getattr(self._thread, "gpu", 0)

    def set_device(self, gpu):
        self.started = True
        self._thread.gpu = gpu

    @contextmanager
    def device(self, gpu):
        before = self.current_device()
        self.set_device(gpu)
        yield
        self.set_device(before)

    def pinned(self, tensor):
        self.pins.append((self.current_device(), threading.current_thread().name, torch.get_num_threads()))
        return -tensor


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    for name in ("is_available", "is_initialized", "current_device", "set_device", "device"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: cuda.pinned(tensor))
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    yield cuda
    torch.set_num_threads(threads)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_does_not_start_cuda(manifest, cuda, workers):
    assert len(list(wf.Loader(wf.open(manifest), ArrayDraws(), batch_rows=9, workers=workers))) == 5
    assert not cuda.started


@pytest.mark.parametrize("first_gpu", [None, 0])
def test_pinning_follows_the_trainers_gpu_after_a_look_and_takes_one_core(manifest, cuda, first_gpu):
    if first_gpu is not None:
        cuda.set_device(first_gpu)
    with wf.Loader(wf.open(manifest), ArrayDraws(), batch_rows=9, workers=1) as loader:
        loader.heaviest(1)
        cuda.set_device(3)
        cuda.pins.clear()
        assert all((batch["draw"] < 0).all() for batch in loader)
    assert set(cuda.pins) == {(3, "wavefeed-worker", 1)}
    assert torch.get_num_threads() == 4


def test_the_cpu_as_the_device_turns_pinning_off(manifest, cuda):
    cuda.set_device(0)
    loader = wf.Loader(wf.open(manifest), ArrayDraws(), batch_rows=9, workers=0, device="cpu")
    assert all((batch["draw"] > 0).all() for batch in loader)


def test_batches_of_many_shapes_need_few_sizes_of_fft(manifest, monkeypatch):
    shapes = []
    rfft = torch.fft.rfft
    monkeypatch.setattr(torch.fft, "rfft", lambda frames: shapes.append(frames.shape) or rfft(frames))
    task = wf.tasks.ASR(features=wf.features.Fbank())
    sizes = set()
    for seconds in (2, 2.3, 2.6, 3):
        loader = wf.Loader(wf.open(manifest), task, batch_seconds=seconds, workers=0, features_on="cpu")
        sizes |= {batch["speech"].shape for batch in loader}
    assert len(set(shapes)) <= 10 < len(sizes) / 2


@pytest.fixture
def tf32():
    """Allows TF32, as training scripts do."""
    owners = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]
    before = [owner.fp32_precision for owner in owners]
    for owner in owners:
        owner.fp32_precision = "tf32"
    yield owners
    for owner, precision in zip(owners, before, strict=True):
        owner.fp32_precision = precision


def test_tf32_is_off_for_codes_and_is_then_put_back(tf32):
    with without_tf32():
        assert {owner.fp32_precision for owner in tf32} == {"ieee"}
    assert {owner.fp32_precision for owner in tf32} == {"tf32"}


@pytest.mark.gpu
def test_batches_are_pinned_or_arrive_on_the_gpu(manifest):
    torch.cuda.init()
    pinned, arrived = (
        list(wf.Loader(wf.open(manifest), wf.tasks.ASR(), batch_rows=9, workers=1, device=device))
        for device in (None, "cuda")
    )
    assert all(batch["speech"].is_pinned() for batch in pinned)
    assert all(batch["speech"].is_cuda for batch in arrived)
    assert_same_batches(pinned, [batch.to("cpu") for batch in arrived])


@pytest.mark.gpu
def test_a_look_leaves_real_cuda_alone_and_batches_follow_the_last_gpu(manifest, tmp_path):
    source = """
        import sys, torch, wavefeed as wf
        corpus, task = wf.open(sys.argv[1]), wf.tasks.ASR(features=wf.features.Fbank())
        plain = wf.Loader(corpus, task, batch_rows=9, workers=1)
        on_gpu = wf.Loader(corpus, task, batch_rows=9, workers=1, features_on="cuda")
        plain.heaviest(1)
        assert not torch.cuda.is_initialized()
        last = torch.cuda.device_count() - 1
        torch.cuda.set_device(last)
        assert all(batch["speech"].is_pinned() for batch in plain)
        assert all(batch["speech"].device.index == last for batch in on_gpu)
        print([torch._C._cuda_hasPrimaryContext(gpu) for gpu in range(last + 1)].count(True))
    """
    assert output_of(start_script(tmp_path, source, manifest)) == "1\n"


@pytest.mark.gpu
def test_the_gpu_keeps_few_plans_and_its_features_ignore_tf32(manifest, tf32):
    torch.backends.cuda.cufft_plan_cache.clear()
    task = wf.tasks.ASR(features=wf.features.Fbank())
    for seconds in (2, 2.3, 2.6, 3):
        here, there = (
            wf.Loader(wf.open(manifest), task, batch_seconds=seconds, workers=0, features_on=device)
            for device in (None, "cuda")
        )
        for ours, theirs in zip(here, there, strict=True):
            np.testing.assert_allclose(theirs["speech"].cpu(), ours["speech"], atol=2e-3)
    assert torch.backends.cuda.cufft_plan_cache.size <= 10
