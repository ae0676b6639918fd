"""Lightning, on loaders. Add the callback to the trainer, and give it a `wavefeed.Loader` as any other."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from wavefeed.distributed.results import mean_over_ranks
from wavefeed.errors import SettingError
from wavefeed.integrations.model_check import ModelCheck
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.loader.trainers import latest_attributes, steps_left, world_size_of

__all__ = ["LoaderCallback"]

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
        self._means: list[torch.Tensor] = []
        """For each batch since the last optimiser step, the ranks' mean count of targets."""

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
        self._attributes = latest_attributes(loader) if isinstance(loader, Loader) else {}
        self._restore(None, (batch,), {})

    def _restore(self, module: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        """Give those attributes to each batch among the arguments that has lost its own."""
        for value in (*arguments, *options.values()):
            if isinstance(value, Batch) and not vars(value):
                vars(value).update(self._attributes)

    # Lightning fetches one batch at a time, so a step's total is known only at its end. Until then its first
    # batch's stands in, which keeps the gradients at their usual scale.

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._take(self._loader, batch)
        self._model_check.before_step(pl_module, batch)
        if not self._accumulates:
            self._means.clear()
        targets = self._attributes["num_targets"]
        self._means.append(mean_over_ranks(targets))
        self._weight = targets / _divisor(self._means[0])

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        self._model_check.after_step()
        loss.register_hook(lambda gradient: gradient * self._weight.to(gradient.dtype))

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        accumulated = trainer.accumulate_grad_batches
        if accumulated > 1 and self._means:
            stand_in = _divisor(self._means[0])
            total = _divisor(torch.stack(self._means).sum())
            _scale_gradients(optimizer, accumulated * stand_in / total)
        self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._settle(trainer)

    def _settle(self, trainer: Trainer) -> None:
        """Note the loader's position between two optimiser steps, for a checkpoint amid the next."""
        loader: Any = trainer.train_dataloader
        self._means = []
        self._settled = loader.state_dict()

    # Lightning restores a loader by itself, but not once configure_optimizers has read estimated_stepping_batches,
    # and it ends the epoch by a count of batches that is wrong on another number of ranks. A checkpoint amid an
    # optimiser step holds no gradients, so that step's batches come again.

    def state_dict(self) -> dict[str, Any]:
        if self._loader is None:
            return self._saved
        unstepped = len(self._means) if self._accumulates else 0
        position = self._settled if unstepped else self._loader.state_dict()
        return {
            "version": _VERSION,
            "loader": position,
            "ranks": world_size_of(self._loader),
            "unstepped": unstepped,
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
        if saved and trainer.fit_loop.restarting:
            self._resume(trainer, loader, saved)
        self._settle(trainer)

    def _resume(self, trainer: Trainer, loader: Loader, saved: dict[str, Any]) -> None:
        whole_epoch = trainer.fit_loop.max_batches == len(loader)
        loader.load_state_dict(saved["loader"])
        if whole_epoch:  # a mixture that was saved under other quotas may be a batch longer or shorter
            trainer.fit_loop.max_batches = len(loader)
        progress: Any = trainer.fit_loop.epoch_loop.batch_progress
        if saved["ranks"] != world_size_of(loader) and progress.current.ready:
            batches = int(trainer.num_training_batches)
            if progress.is_last_batch:
                done = batches
            else:
                taken = len(loader) - steps_left(loader)
                done = min(taken, batches - 1)
            progress.current.increment_by(done - progress.current.processed)
        else:
            progress.increment_by(-saved["unstepped"], progress.is_last_batch)


def _scale_gradients(optimizer: torch.optim.Optimizer, factor: torch.Tensor) -> None:
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                weight.grad.mul_(factor)


def _divisor(mean: torch.Tensor) -> torch.Tensor:
    """A count of targets that is safe to divide by. No targets at all give no gradient, whatever it is divided by."""
    return torch.where(mean > 0, mean, 1)
