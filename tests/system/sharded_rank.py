"""One rank that trains `Classifier` under DeepSpeed or FSDP, and prints its weights.

Arguments: a folder, the trainer, the strategy, and the batches of an optimiser step.
"""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import torch
from regression import RATE, Classifier, points

import wavefeed as wf

FOLDER = Path(sys.argv[1], os.environ["RANK"])
TRAINER, STRATEGY, ACCUMULATE = sys.argv[2], sys.argv[3], int(sys.argv[4])
EPOCHS = 2


def deepspeed_config():
    return {
        "zero_optimization": {"stage": int(STRATEGY[-1])},
        "zero_allow_untested_optimizer": True,
        "gradient_clipping": 0.0,
    }


def under_trainer(loader):
    from transformers import TrainingArguments

    from wavefeed.integrations.transformers import Trainer

    sizes = dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_accumulation_steps"], "auto")
    arguments = TrainingArguments(
        str(FOLDER),
        num_train_epochs=EPOCHS,
        gradient_accumulation_steps=ACCUMULATE,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        optim="sgd",
        max_grad_norm=0,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        deepspeed=deepspeed_config() | sizes,
    )
    trainer = Trainer(model := Classifier(), arguments, train_dataset=loader)
    trainer.train()
    assert type(trainer.model_wrapped).__name__ == "DeepSpeedEngine"
    return model.scores


def under_lightning(loader):
    from lightning import LightningModule, Trainer
    from lightning.pytorch.strategies import DeepSpeedStrategy

    from wavefeed.integrations.lightning import LoaderCallback

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Classifier()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    class OnCpu(DeepSpeedStrategy):
        """Lightning's own refuses any device but a GPU here. DeepSpeed itself does not."""

        def setup_environment(self):
            self.parallel_devices = [torch.device("cpu", number) for number in range(2)]
            super(DeepSpeedStrategy, self).setup_environment()

    trainer = Trainer(
        accelerator="cpu",
        devices=2,
        strategy=OnCpu(config=deepspeed_config(), process_group_backend="gloo"),
        max_epochs=EPOCHS,
        accumulate_grad_batches=ACCUMULATE,
        callbacks=[LoaderCallback()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module := Module(), loader)
    assert type(trainer.strategy.model).__name__ == "DeepSpeedEngine"
    return module.model.scores


def in_a_plain_loop(loader):
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    model = fully_shard(Classifier(), mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for _ in range(EPOCHS):
        batches = iter(loader)
        while window := list(islice(batches, ACCUMULATE)):
            for batch, weight in zip(window, wf.loss_weights(window), strict=True):
                (model(**batch)["loss"] * weight).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.scores.full_tensor()


FOLDER.mkdir()
train = {"trainer": under_trainer, "lightning": under_lightning, "plain": in_a_plain_loop}[TRAINER]
(FOLDER / "scores.json").write_text(json.dumps(train(points(FOLDER, rows=41)).tolist()))
torch.distributed.destroy_process_group()  # or a thread of gloo's may abort the process as it exits
