"""Results that lie in a worker's mailboxes."""

import gc
import random
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch
from helpers import assert_same_batches, output_of, start_script

import wavefeed as wf
from wavefeed.workers.pool import Pool
from wavefeed.workers.transport import empty, in_mailbox


def test_whatever_is_still_held_is_never_written_over():
    def make(number):
        with in_mailbox():
            arrays = [empty((5000 + 977 * number % 300_000,), np.int32) for _ in range(3)]  # it grows in mid-result
        for array in arrays:
            array[:] = number
        return [*arrays, np.full(9000, number)]

    rng, held = random.Random(0), []
    with closing(Pool(make, 2)) as pool:
        for number, arrays in enumerate(pool.map(range(600))):
            array = rng.choice(arrays)
            held.append((number, rng.choice([array, array[-3:], torch.from_numpy(array)[1:], array.data])))
            del held[: max(0, len(held) - rng.choice([1, 3, 30, 30, 30, 30, 30]))]
            assert all((np.asarray(part) == own).all() for own, part in held)
    gc.collect()
    assert all((np.asarray(part) == own).all() for own, part in held)


def test_batches_are_not_copied_and_may_be_changed_or_kept(manifest):
    def make(workers):
        return wf.Loader(wf.open(manifest), wf.tasks.ASR(), batch_rows=2, workers=workers)

    def in_a_mailbox(tensor):
        maps = psutil.Process().memory_maps(grouped=False)
        spans = ([int(end, 16) for end in own.addr.split("-")] for own in maps if "memfd:wavefeed" in own.path)
        return any(first <= tensor.data_ptr() < last for first, last in spans)

    with make(1) as loader:
        assert np.mean([in_a_mailbox(batch["speech"].fill_(np.nan)) for batch in loader]) > 0.5
        loader.set_epoch(0)
        kept = list(loader)
    assert_same_batches(kept, list(make(0)))


def test_a_task_may_keep_what_it_has_collated(manifest):
    class Remembering(wf.tasks.ASR):
        first = None

        def collate(self, examples):
            self.first = self.first or super().collate(examples)
            return super().collate(examples) | {"first": self.first["speech"].sum()}

    with wf.Loader(wf.open(manifest), Remembering(), batch_rows=2, workers=1) as loader:
        assert len({float(batch["first"]) for batch in loader}) == 1


def test_our_tasks_need_no_torch_in_a_worker(manifest):
    corpus = wf.open(manifest).with_columns(text=lambda row: str("torch" in sys.modules))
    task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.Speed(), wf.augment.SpecAugment()])
    with wf.Loader(corpus, task, batch_rows=20, workers=1) as loader:
        assert {text for batch in loader for text in batch["text"]} == {"False"}


@pytest.mark.system
def test_a_batch_that_a_fork_holds_keeps_its_values(manifest, tmp_path):
    source = """
        import os, sys, wavefeed as wf
        batches = iter(wf.Loader(wf.open(sys.argv[1]), wf.tasks.ASR(), batch_rows=1, shuffle=False, workers=1))
        speech = next(batches)["speech"].numpy()
        before = speech.tobytes()
        wait, go = os.pipe()
        if not (child := os.fork()):
            os.read(wait, 1)
            print(speech.tobytes() == before)
            os._exit(0)
        del speech
        for batch in batches:
            pass
        os.write(go, b"x")
        os.waitpid(child, 0)
    """
    assert output_of(start_script(tmp_path, source, manifest)) == "True\n"
