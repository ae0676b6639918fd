"""Lightning. Run: torchrun --nproc-per-node 2 with_lightning.py OUT"""

import os

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from recogniser import Recogniser, make_loader, read_options

import wavefeed as wf


class Module(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model, self.results = Recogniser(), wf.Results()

    def training_step(self, batch: wf.Batch) -> torch.Tensor:
        return self.model(**batch)["loss"]

    def validation_step(self, batch: wf.Batch) -> None:
        self.results.add(batch, self.model(**batch)["best"])

    def on_validation_epoch_end(self) -> None:
        decoded, self.results = self.results.gather(), wf.Results()
        self.print(f"decoded {len(decoded)} rows")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


options, module = read_options(__doc__), Module()
trainer = Trainer(
    strategy="ddp",
    devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    max_epochs=options.epochs,
    accumulate_grad_batches=options.accumulate,
    callbacks=[
        ModelCheckpoint(options.out, every_n_train_steps=1, save_last=True, enable_version_counter=False),
    ],
    logger=False,
    enable_progress_bar=False,
)
last = options.out / "last.ckpt"
trainer.fit(
    module, make_loader(options), make_loader(options, shuffle=False), ckpt_path=last if last.exists() else None
)
if trainer.is_global_zero:
    torch.save(module.model.state_dict(), options.out / "weights.pt")
