"""Lightning in one process. A loader's rank= and world_size= stand for other ranks."""

import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from regression import RATE, Classifier, points, trained_plainly

import wavefeed as wf
from wavefeed.integrations.lightning import LoaderCallback

pytestmark = pytest.mark.filterwarnings("ignore")
MOMENTS = {
    "after a step": {"every_n_train_steps": 1},
    "after validation": {"save_on_train_epoch_end": False},
    "after an epoch": {"save_on_train_epoch_end": True},
}


class Module(LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.seen, self.validated = Classifier(), [], []

    def training_step(self, batch):
        self.seen.append(batch.ids)
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.validated.append((self.current_epoch, batch.ids))

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # keeps Lightning from restoring the loader itself
        return torch.optim.SGD(self.parameters(), RATE)


def run(folder, loader, checkpoint=None, saving=None, **options):
    callbacks = [LoaderCallback(), *([ModelCheckpoint(folder / "out", save_top_k=-1, **saving)] if saving else [])]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    usual = {"max_epochs": 3, "accelerator": "cpu", "enable_checkpointing": bool(saving), "callbacks": callbacks}
    module, dev = Module(), wf.Loader(loader._corpus[:1], loader._task, batch_rows=1, workers=0)
    Trainer(**quiet | usual | options).fit(module, loader, dev, ckpt_path=checkpoint)
    return module


@pytest.mark.parametrize("accumulate", [1, 3])
def test_every_target_counts_the_same_and_fillers_not_at_all(tmp_path, accumulate):
    options = {"bad": range(4, 8), "batch_seconds": None, "batch_rows": 2, "shuffle": False, "rows": 19}
    module = run(tmp_path, points(tmp_path, **options), accumulate_grad_batches=accumulate)
    torch.testing.assert_close(module.model.scores, trained_plainly(points(tmp_path, **options), 3, accumulate))


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 2},
        {"val_check_interval": 2, "accumulate_grad_batches": 3},
        {"val_check_interval": 3},
        {"limit_train_batches": 4},
    ],
)
def test_a_resume_from_any_checkpoint_ends_with_the_same_weights(tmp_path, moment, options):
    whole = run(tmp_path, points(tmp_path), saving=MOMENTS[moment], **options)
    checkpoints = sorted(tmp_path.glob("out/*.ckpt"))
    assert len(checkpoints) >= 3
    for checkpoint in checkpoints:
        resumed = run(tmp_path, points(tmp_path), checkpoint, **options)
        assert resumed.seen == whole.seen[len(whole.seen) - len(resumed.seen) :], checkpoint
        assert torch.equal(resumed.model.scores, whole.model.scores), checkpoint


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 4)])
def test_other_ranks_take_over(tmp_path, moment, before, after):
    run(tmp_path, points(tmp_path, rank=0, world_size=before), saving=MOMENTS[moment], accumulate_grad_batches=2)
    checkpoints = sorted(tmp_path.glob("out/*.ckpt"))
    assert len(checkpoints) >= 3
    for checkpoint in checkpoints:
        state = torch.load(checkpoint)["callbacks"]["LoaderCallback"]["loader"]
        (plain := points(tmp_path, rank=0, world_size=after)).load_state_dict(state)
        resumed = run(tmp_path, points(tmp_path, rank=0, world_size=after), checkpoint, accumulate_grad_batches=2)
        assert resumed.seen == [batch.ids for _ in range(state["epoch"], 3) for batch in plain], checkpoint
        assert {epoch for epoch, _ in resumed.validated} >= set(range(state["epoch"], 3)), checkpoint


def test_attributes_survive_a_cast(tmp_path):
    module = run(tmp_path, points(tmp_path), precision="64-true", max_epochs=1)
    assert (module.seen, module.validated) == ([batch.ids for batch in points(tmp_path)], [(0, ["u0"])])


def test_attributes_survive_being_rebuilt_on_the_way_into_the_module(tmp_path, monkeypatch):
    """As DDP does on a GPU."""
    monkeypatch.setattr(Module, "forward", Module.training_step, raising=False)
    monkeypatch.setattr(Module, "training_step", lambda module, batch: module(type(batch)(batch.items())))
    assert run(tmp_path, points(tmp_path), max_epochs=1).seen == [batch.ids for batch in points(tmp_path)]


@pytest.mark.gpu
def test_attributes_and_weights_survive_ddp_on_a_gpu(tmp_path):
    options = {"accelerator": "cuda", "devices": 1, "strategy": "ddp", "accumulate_grad_batches": 2, "max_epochs": 1}
    try:
        module = run(tmp_path, points(tmp_path), **options)
    finally:
        torch.distributed.destroy_process_group()
    assert (module.seen, module.validated) == ([batch.ids for batch in points(tmp_path)], [(0, ["u0"])])
    torch.testing.assert_close(module.model.scores.cpu(), trained_plainly(points(tmp_path), 1, 2))


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(
    "options", [{"val_check_interval": 2, "accumulate_grad_batches": 3}, {"limit_train_batches": 4, "max_epochs": 9}]
)
def test_a_stream_runs_once_and_resumes_from_any_checkpoint(tmp_path, moment, options):
    whole = run(tmp_path, points(tmp_path, steps=11), saving=MOMENTS[moment], **options)
    assert whole.seen == [batch.ids for batch in points(tmp_path, steps=11)]
    accumulate = options.get("accumulate_grad_batches", 1)
    torch.testing.assert_close(whole.model.scores, trained_plainly(points(tmp_path, steps=11), 1, accumulate))
    for checkpoint in sorted(tmp_path.glob("out/*.ckpt")):
        resumed = run(tmp_path, points(tmp_path, steps=11), checkpoint, **options)
        assert resumed.seen == whole.seen[len(whole.seen) - len(resumed.seen) :], checkpoint
        assert torch.equal(resumed.model.scores, whole.model.scores), checkpoint


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_finished_stream_goes_on_with_more_steps_and_its_last_batches_count(tmp_path, moment):
    first = run(tmp_path, points(tmp_path, steps=6), saving=MOMENTS[moment], accumulate_grad_batches=3)
    checkpoint = tmp_path / "out/epoch=0-step=2.ckpt"
    resumed = run(tmp_path, points(tmp_path, steps=11), checkpoint, accumulate_grad_batches=3)
    assert first.seen + resumed.seen == [batch.ids for batch in points(tmp_path, steps=11)]
    torch.testing.assert_close(resumed.model.scores, trained_plainly(points(tmp_path, steps=11), 1, 3))
    assert resumed.validated


def test_the_short_last_epoch_of_a_stream_is_stepped_and_validated(tmp_path):
    module = run(tmp_path, points(tmp_path, steps=8), limit_train_batches=6, accumulate_grad_batches=3)
    torch.testing.assert_close(module.model.scores, trained_plainly(points(tmp_path, steps=8), 1, 3))
    assert [epoch for epoch, _ in module.validated] == [0, 1]


def test_a_stream_goes_on_with_other_ranks_and_another_budget(tmp_path):
    run(tmp_path, points(tmp_path, steps=8, rank=0, world_size=2), saving=MOMENTS["after a step"])
    options = {"steps": 8, "rank": 0, "world_size": 3, "batch_seconds": 9, "allow_changes": True}
    checkpoint = tmp_path / "out/epoch=0-step=3.ckpt"
    plain = points(tmp_path, **options)
    plain.load_state_dict(torch.load(checkpoint)["callbacks"]["LoaderCallback"]["loader"])
    resumed = run(tmp_path, points(tmp_path, **options), checkpoint)
    assert resumed.seen == [batch.ids for batch in plain]
    assert len(resumed.seen) == 5
