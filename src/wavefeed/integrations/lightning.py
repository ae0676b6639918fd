"""Support for Lightning. Give a trainer a `wavefeed.Loader` in place of a DataLoader."""

from collections import deque
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.connectors.data_connector import _parse_num_batches
from torch.utils.hooks import RemovableHandle

from wavefeed.distributed.ranks import Ranks, use_ranks
from wavefeed.distributed.results import weights_of
from wavefeed.errors import SettingError
from wavefeed.integrations.model_check import ModelCheck
from wavefeed.integrations.summed_loss import SummedLoss, weight_of_sum
from wavefeed.integrations.versions import check_version
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.plan.order import Position

__all__ = ["LoaderCallback"]

check_version("lightning", lightning.__version__)
_VERSION = 1


class Registration(Callback):
    """A callback that replaces itself with a `LoaderCallback`, unless the user has added one. Lightning rejects two."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        others: list[Callback] = [callback for callback in trainer.callbacks if callback is not self]  # type: ignore[attr-defined]
        if not any(isinstance(callback, LoaderCallback) for callback in others):
            added = LoaderCallback()
            added._needs_loader = False
            added.setup(trainer, pl_module, stage)
            trainer.callbacks = [added, *others]  # type: ignore[attr-defined]


class LoaderCallback(Callback):
    """The callback that makes Lightning weight, resume and evaluate a `wavefeed.Loader` correctly.

    Every trainer of the package `lightning` gets this callback automatically, and it then does nothing in a run without
    a loader. The older package `pytorch_lightning` is not supported.

    - The training data must be one loader. Combine corpora with `wavefeed.mix`.
    - Each batch's gradient is weighted by its targets, as with `wavefeed.loss_weights`. So `training_step` must return
      a mean over its batch, or the summed loss of one of transformers' CTC models.
    - Validation, test and prediction yield each row once, without augmentation.
    - Checkpoints hold the loader's position, and resume on any number of ranks. On another number of ranks, the first
      optimiser step may have fewer batches, and the learning-rate schedule is not adjusted.
    - A checkpoint that is taken during gradient accumulation resumes at the first batch of that optimiser step.
    - The trainer stops when a stream ends. With `reload_dataloaders_every_n_epochs`, a new stream resumes where the
      previous one stopped.
    - Lightning's precision casts and DDP rebuild a batch without its attributes, and the callback restores them.
    """

    _needs_loader = True

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._saved: dict[str, Any] = {}
        self._model_check = ModelCheck()
        self._attributes: dict[str, Any] = {}
        self._weights = deque[torch.Tensor]()
        """The loss weights of the remaining batches of this optimiser step."""
        self._unstepped = 0
        self._hook: RemovableHandle | None = None
        self._summed_loss: SummedLoss | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        sampling = getattr(trainer.strategy, "distributed_sampler_kwargs", None)
        shares_model = sampling and sampling["num_replicas"] < trainer.world_size
        use_ranks(Ranks(sampling["rank"], sampling["num_replicas"]) if sampling and shares_model else None)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        use_ranks(None)
        if self._hook:
            self._hook.remove()
        if self._summed_loss:
            self._summed_loss.close()
        self._hook = self._summed_loss = None

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Replace each loader with its copy for evaluation, which may have another length."""
        loop: Any = trainer._active_loop
        given = loop._combined_loader.flattened
        loaders = [loader.for_evaluation() if isinstance(loader, Loader) else loader for loader in given]
        replaced = [number for number, loader in enumerate(loaders) if loader is not given[number]]
        if not replaced:
            return
        stage: Any = getattr(loop, "_stage", trainer.state.stage)
        limit = getattr(trainer, f"limit_{stage.dataloader_prefix}_batches")
        lengths = loop.max_batches if trainer.predicting else loop._max_batches
        for number in replaced:
            lengths[number] = _parse_num_batches(stage, len(loaders[number]), limit)
        loop._combined_loader.flattened = loaders
        loop.reset()

    on_test_start = on_validation_start
    on_predict_start = on_validation_start

    # Casting to a precision rebuilds a batch without its attributes, and so does DDP on a GPU.

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        loop: Any = trainer._active_loop
        self._remember_attributes(pl_module, loop._combined_loader.flattened[dataloader_idx], batch)

    on_test_batch_start = on_validation_batch_start
    on_predict_batch_start = on_validation_batch_start

    def _remember_attributes(self, module: LightningModule, loader: object, batch: Any) -> None:
        """Remember the attributes of the loader's latest batch, and restore them on `batch`."""
        self._attributes = loader.latest_attributes if isinstance(loader, Loader) else {}
        if self._attributes and not self._hook:
            self._hook = module.register_forward_pre_hook(self._restore, with_kwargs=True)
        self._restore(None, (batch,), {})

    def _restore(self, module: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        """Restore the remembered attributes on each batch among the arguments that has lost them."""
        for value in (*arguments, *options.values()):
            if isinstance(value, Batch) and not vars(value):
                vars(value).update(self._attributes)

    # Lightning fetches one batch at a time, so at a step's first batch the callback peeks at the others.

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._loader is None:
            return
        self._loader.confirm_loop()
        self._remember_attributes(pl_module, self._loader, batch)
        self._summed_loss = self._summed_loss or SummedLoss(pl_module)
        self._model_check.before_step(pl_module, batch)
        if self._loader.is_stream:
            _end_epoch_by(trainer, batch_idx + 1 + self._loader.steps_left())
        if not self._weights:
            self._weights.extend(self._weights_of_step(trainer, self._loader, batch_idx))
        self._weight = self._weights.popleft()
        self._weight_of_sum = weight_of_sum(self._attributes)
        self._divisor = trainer.accumulate_grad_batches if self._accumulates else 1
        self._scale = self._divisor
        self._unstepped += self._accumulates
        engine = getattr(trainer.strategy, "deepspeed_engine", None)
        if engine is not None and self._accumulates:  # or its steps would run across the end of an epoch
            engine.set_gradient_accumulation_boundary(not self._weights)
        if engine is not None:  # it divides by the count of batches once more
            self._scale *= engine.gradient_accumulation_steps()

    def _weights_of_step(self, trainer: Trainer, loader: Loader, first: int) -> torch.Tensor:
        accumulated = trainer.accumulate_grad_batches if self._accumulates else 1
        batches = int(min(accumulated - first % accumulated, trainer.num_training_batches - first))
        counts = [self._attributes["num_targets"], *(batch.num_targets for batch in loader.coming_batches(batches - 1))]
        return weights_of(counts)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        """Weight the gradient. The weight also undoes Lightning's division by the number of accumulated batches."""
        if self._loader is None or self._summed_loss is None:
            return
        self._model_check.after_step()
        is_sum = self._summed_loss.is_in(loss * self._divisor)
        weight = (torch.tensor(self._weight_of_sum) if is_sum else self._weight) * self._scale
        loss.register_hook(lambda gradient: gradient * weight.to(gradient.dtype))

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if self._loader is not None and not self._weights:  # under DeepSpeed, this is called after every batch
            self._mark_step_boundary(self._loader.sampler.position)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._adopt_loader(trainer, self._loader)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loader is not None and self._loader.is_stream and not self._loader.steps_left():
            trainer.should_stop = True

    def _adopt_loader(self, trainer: Trainer, previous: Loader | None) -> None:
        """Use the trainer's current loader. A reloaded stream resumes at the position of the `previous` one."""
        loader: Any = trainer.train_dataloader
        if not isinstance(loader, Loader):
            combined: Any = trainer.fit_loop._combined_loader
            if self._needs_loader or any(isinstance(part, Loader) for part in combined.flattened):
                raise SettingError("the training data must be one wavefeed.Loader. Combine corpora with wavefeed.mix.")
            self._loader = None
            return
        if previous is not None and previous is not loader and previous.is_stream and loader.is_stream:
            loader.load_state_dict(previous.state_dict())
        self._loader = loader
        self._mark_step_boundary(loader.sampler.start())

    def _mark_step_boundary(self, position: Position) -> None:
        """Remember the loader's position between two optimiser steps, for a checkpoint during the next step."""
        self._weights.clear()
        self._unstepped = 0
        self._step_boundary = position

    # Lightning restores a loader by itself, but not once configure_optimizers has read estimated_stepping_batches,
    # and it ends the epoch by a count of batches that is wrong on another number of ranks. A checkpoint during an
    # optimiser step holds no gradients, so that step's batches come again.

    def state_dict(self) -> dict[str, Any]:
        if self._loader is None:
            return self._saved
        position = self._loader.state_at(self._step_boundary) if self._unstepped else self._loader.state_dict()
        return {
            "version": _VERSION,
            "loader": position,
            "ranks": self._loader.world_size,
            "unstepped": self._unstepped,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["version"] != _VERSION:
            raise SettingError(
                f"the checkpoint's loader has version {state_dict['version']!r}, which this release does not know. "
                "Upgrade wavefeed."
            )
        self._saved = state_dict

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        saved, self._saved = self._saved, {}
        self._accumulates = pl_module.automatic_optimization
        self._adopt_loader(trainer, None)
        loader = self._loader
        # After a whole epoch, Lightning reports no restart and relies on set_epoch, which a stream ignores.
        if loader is not None and saved and (trainer.fit_loop.restarting or (loader.is_stream and trainer.ckpt_path)):
            self._resume(trainer, loader, saved)
            trainer.fit_loop.setup_data()  # no hook reports it if the loader is due to be reloaded
            self._adopt_loader(trainer, loader)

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
    """Limit the epoch to `batches`. Lightning must know the end to take its last optimiser step and to validate."""
    if batches >= trainer.num_training_batches:
        return
    if trainer.val_check_batch == trainer.num_training_batches:
        trainer.val_check_batch = batches
    trainer.fit_loop.max_batches = batches
