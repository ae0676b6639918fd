"""What Hugging Face's Trainer and Lightning keep of a loader in a checkpoint. Each framework is imported when used.

The rest of a checkpoint belongs to the framework. So a run makes one afresh, and wavefeed's part is put into that.
"""

import json

import torch

import wavefeed as wf

SAVED_STEP = 3
ACCUMULATED = 2


class Numbers(wf.Task):
    def example(self, row, rng):
        return int(row.id[1:])

    def collate(self, examples):
        return {"numbers": torch.tensor(examples)}


class Model(torch.nn.Module):
    """Notes the rows of each batch that it is trained on."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def forward(self, numbers):
        self.seen.append(numbers.tolist())
        return {"loss": (self.weight * numbers).mean()}


def loader_of(inputs, world_size):
    return wf.Loader(inputs.plain[:40], Numbers(), batch_rows=3, workers=0, rank=0, world_size=world_size)


class TransformersRun:
    """Two epochs with `integrations.transformers.Trainer`, whose part of a checkpoint is wavefeed_state.json."""

    def __init__(self, inputs, folder):
        self.inputs = inputs
        self.folder = folder
        self.checkpoint = folder / f"checkpoint-{SAVED_STEP}"
        self.train(world_size=1, save_steps=SAVED_STEP)

    def saved_state(self):
        return json.loads((self.checkpoint / "wavefeed_state.json").read_text())

    def resumed(self, state, world_size):
        (self.checkpoint / "wavefeed_state.json").write_text(json.dumps(state))
        return self.train(world_size, checkpoint=str(self.checkpoint), save_strategy="no")

    def train(self, world_size, checkpoint=None, **saving):
        import transformers

        from wavefeed.integrations.transformers import Trainer

        arguments = transformers.TrainingArguments(
            str(self.folder),
            num_train_epochs=2,
            gradient_accumulation_steps=ACCUMULATED,
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            **saving,
        )
        model = Model()
        trainer = Trainer(model, arguments, train_dataset=loader_of(self.inputs, world_size))
        trainer.train(resume_from_checkpoint=checkpoint)
        return model.seen


class LightningRun:
    """Two epochs with `integrations.lightning.LoaderCallback`, whose state is one entry of a checkpoint."""

    def __init__(self, inputs, folder):
        from lightning.pytorch.callbacks import ModelCheckpoint

        self.inputs = inputs
        self.checkpoint = folder / f"step={SAVED_STEP}.ckpt"
        self.train(1, ModelCheckpoint(folder, "{step}", every_n_train_steps=SAVED_STEP, save_top_k=-1))

    def saved_state(self):
        return torch.load(self.checkpoint, weights_only=True)["callbacks"]["LoaderCallback"]

    def resumed(self, state, world_size):
        checkpoint = torch.load(self.checkpoint, weights_only=True)
        checkpoint["callbacks"]["LoaderCallback"] = state
        torch.save(checkpoint, self.checkpoint)
        return self.train(world_size, checkpoint=self.checkpoint)

    def train(self, world_size, *saving, checkpoint=None):
        import lightning

        from wavefeed.integrations.lightning import LoaderCallback

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = Model()

            def training_step(self, batch):
                return self.model(**batch)["loss"]

            def configure_optimizers(self):
                # Reading this keeps Lightning from restoring the loader itself, so the callback's state decides.
                assert self.trainer.estimated_stepping_batches
                return torch.optim.SGD(self.parameters(), 0.01)

        module = Module()
        trainer = lightning.Trainer(
            max_epochs=2,
            accumulate_grad_batches=ACCUMULATED,
            accelerator="cpu",
            callbacks=[LoaderCallback(), *saving],
            enable_checkpointing=bool(saving),
            enable_model_summary=False,
            enable_progress_bar=False,
            logger=False,
        )
        trainer.fit(module, loader_of(self.inputs, world_size), ckpt_path=checkpoint)
        return module.model.seen


RUNS = {"transformers": TransformersRun, "lightning": LightningRun}


def rest_of_run(run, state):
    """The batches that follow a state, on one rank as when it was saved, and on the first of two."""
    return {f"on {world_size}": run.resumed(state, world_size) for world_size in (1, 2)}
