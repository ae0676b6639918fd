"""Lightning, on loaders. Add the callback to the trainer, and give it a `wavefeed.Loader` as any other."""

from collections import deque
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from wavefeed.distributed.results import weights_of
from wavefeed.errors import SettingError
from wavefeed.integrations.model_check import ModelCheck
from wavefeed.integrations.versions import refuse_other_version
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader

__all__ = ["LoaderCallback"]

refuse_other_version("lightning", lightning.__version__)
_VERSION = 1


class LoaderCallback(Callback):
    """The callback that runs a loader exactly under Lightning.

    It weights each batch's gradient by its targets, resumes on any number of ranks, and keeps a batch's attributes.
    `training_step` must return a mean over its batch.
    """

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._saved: dict[str, Any] = {}
        self._model_check = ModelCheck()
        self._attributes: dict[str, Any] = {}
        self._weights = deque[torch.Tensor]()
        """Those of the batches that are still to come in this optimiser step."""
        self._unstepped = 0

    # Casting to a precision rebuilds a batch without its attributes, and so does DDP on a GPU.

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook = pl_module.register_forward_pre_hook(self._restore, with_kwargs=True)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook.remove()

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        loop: Any = trainer._active_loop
        self._take(loop._combined_loader.flattened[dataloader_idx], batch)

    on_test_batch_start = on_validation_batch_start
    on_predict_batch_start = on_validation_batch_start

    def _take(self, loader: object, batch: Any) -> None:
        """Remember the attributes of the loader's latest batch, and give them back to `batch`."""
        self._attributes = loader.latest_attributes if isinstance(loader, Loader) else {}
        self._restore(None, (batch,), {})

    def _restore(self, module: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        """Give those attributes to each batch among the arguments that has lost its own."""
        for value in (*arguments, *options.values()):
            if isinstance(value, Batch) and not vars(value):
                vars(value).update(self._attributes)

    # Lightning fetches one batch at a time, so at a step's first batch the callback looks at the others.

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        assert self._loader is not None
        self._take(self._loader, batch)
        self._model_check.before_step(pl_module, batch)
        if self._loader.is_stream:
            _end_epoch_by(trainer, batch_idx + 1 + self._loader.steps_left())
        if not self._weights:
            self._weights.extend(self._weights_of_step(trainer, self._loader, batch_idx))
        self._weight = self._weights.popleft()
        self._unstepped += self._accumulates
        engine = getattr(trainer.strategy, "deepspeed_engine", None)
        if engine is not None and self._accumulates:  # or its steps would run across the end of an epoch
            engine.set_gradient_accumulation_boundary(not self._weights)
        if engine is not None:  # it divides by the count of batches once more
            self._weight = self._weight * engine.gradient_accumulation_steps()

    def _weights_of_step(self, trainer: Trainer, loader: Loader, first: int) -> torch.Tensor:
        """Lightning divides each loss by the count of batches that it accumulates, and the weights undo that."""
        accumulated = trainer.accumulate_grad_batches if self._accumulates else 1
        batches = int(min(accumulated - first % accumulated, trainer.num_training_batches - first))
        counts = [self._attributes["num_targets"], *(own.num_targets for own in loader.coming_batches(batches - 1))]
        return weights_of(counts) * accumulated

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        self._model_check.after_step()
        loss.register_hook(lambda gradient: gradient * self._weight.to(gradient.dtype))

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if not self._weights:  # under DeepSpeed, this is called after every batch
            self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._settle(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loader is not None and self._loader.is_stream and not self._loader.steps_left():
            trainer.should_stop = True

    def _settle(self, trainer: Trainer) -> None:
        """Note the loader's position between two optimiser steps, for a checkpoint amid the next."""
        loader: Any = trainer.train_dataloader
        self._weights.clear()
        self._unstepped = 0
        self._settled = loader.position

    # Lightning restores a loader by itself, but not once configure_optimizers has read estimated_stepping_batches,
    # and it ends the epoch by a count of batches that is wrong on another number of ranks. A checkpoint amid an
    # optimiser step holds no gradients, so that step's batches come again.

    def state_dict(self) -> dict[str, Any]:
        if self._loader is None:
            return self._saved
        position = self._loader.state_at(self._settled) if self._unstepped else self._loader.state_dict()
        return {
            "version": _VERSION,
            "loader": position,
            "ranks": self._loader.world_size,
            "unstepped": self._unstepped,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["version"] != _VERSION:
            raise SettingError(f"the checkpoint's loader has version {state_dict['version']!r}. Upgrade wavefeed.")
        self._saved = state_dict

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if not isinstance(loader, Loader):
            raise SettingError("the training data must be one wavefeed.Loader. Combine corpora with wavefeed.mix.")
        saved = self._saved
        self._saved = {}
        self._loader = loader
        self._accumulates = pl_module.automatic_optimization
        # After a whole epoch Lightning does not call it a restart, as set_epoch would do. A stream ignores set_epoch.
        if saved and (trainer.fit_loop.restarting or (loader.is_stream and trainer.ckpt_path)):
            self._resume(trainer, loader, saved)
        self._settle(trainer)

    def _resume(self, trainer: Trainer, loader: Loader, saved: dict[str, Any]) -> None:
        whole_epoch = trainer.fit_loop.max_batches == len(loader)
        loader.load_state_dict(saved["loader"])
        if whole_epoch:  # a mixture that was saved under other quotas may be a batch longer or shorter
            trainer.fit_loop.max_batches = len(loader)
        progress: Any = trainer.fit_loop.epoch_loop.batch_progress
        if saved["ranks"] != loader.world_size and not loader.is_stream and progress.current.ready:
            batches = int(trainer.num_training_batches)
            if progress.is_last_batch:
                done = batches
            else:
                taken = len(loader) - loader.steps_left()
                done = min(taken, batches - 1)
            progress.current.increment_by(done - progress.current.processed)
        else:
            progress.increment_by(-saved["unstepped"], progress.is_last_batch)


def _end_epoch_by(trainer: Trainer, batches: int) -> None:
    """Lightning takes its last optimiser step, and validates, only if it knows which batch is the epoch's last."""
    if batches >= trainer.num_training_batches:
        return
    if trainer.val_check_batch == trainer.num_training_batches:
        trainer.val_check_batch = batches
    trainer.fit_loop.max_batches = batches
