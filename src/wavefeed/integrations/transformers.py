"""Hugging Face's trainers, adapted to loaders. Pass a `wavefeed.Loader` wherever they take a dataset."""

import json
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers

from wavefeed.distributed.ranks import Ranks, use_ranks
from wavefeed.distributed.results import loss_weights, mean_over_ranks
from wavefeed.errors import SettingError
from wavefeed.integrations.evaluation import Evaluation
from wavefeed.integrations.generation import generate_by_row
from wavefeed.integrations.model_check import ModelCheck
from wavefeed.integrations.summed_loss import SummedLoss, weight_of_sum
from wavefeed.integrations.versions import check_version
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.plan.order import Position
from wavefeed.tasks.task import generate_options

__all__ = ["Seq2SeqTrainer", "Trainer"]

check_version("transformers", transformers.__version__)
_FILE = "wavefeed_state.json"
_VERSION = 1


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` that takes loaders as its datasets, weights the loss, and resumes exactly.

    The arguments are those of `transformers.Trainer`. The loader's budget decides the batch size, and
    `per_device_*_batch_size` is ignored.

    **Training.** Each batch's loss is weighted by its targets, as with `wavefeed.loss_weights`. So the model's loss
    must be a mean over the batch, or the summed loss of one of transformers' CTC models. `compute_loss` gets the batch
    with its `rows` and `ids`, and `train_samples_per_second` counts the rows that were trained. A stream runs once,
    whatever `num_train_epochs` says.

    **Resuming.** Each checkpoint gets a file `wavefeed_state.json` with the loader's position. A checkpoint at SIGTERM
    (`enable_jit_checkpoint`) resumes at the first batch of the interrupted step. On another number of ranks, or with
    other gradient accumulation:

    - The rest of the epoch is trained, each row once. The global step keeps counting, so checkpoints stay in order.
    - With `num_train_epochs`, the last step is computed again from the data that is left. The learning rate resumes at
      the same fraction of the data, for Trainer's built-in schedules that are a function of the step.
    - With `max_steps`, the steps and their learning rates do not change.

    **Evaluation.** `evaluate` and `predict` use each row once, without augmentation. They return the results in the
    corpus's order, and a loss that is a mean over all targets.

    Raises:
        Error: For `batch_eval_metrics`, `auto_find_batch_size`, DeepSpeed's sequence parallelism, or one process on
            several GPUs. Also for a dataset that is not a loader.
    """

    loss_is_scaled_for_ga = False  # so Trainer divides by the count of batches, which `training_step` sets to 1

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.args.n_gpu > 1:
            raise SettingError(
                "one process would split each batch over several GPUs. Start one process for each GPU, with torchrun."
            )
        if self.args.auto_find_batch_size:
            raise SettingError(
                "auto_find_batch_size cannot change a loader's budget. Remove it, and try the model on "
                "loader.heaviest() to find a budget that fits."
            )
        use_ranks(self._data_parallel_ranks())
        self._batch = Batch()
        self._model_check = ModelCheck()
        self._weights = iter(torch.ones(0))
        self._saved: dict[str, Any] | None = None
        self._step_in_epoch = 0
        self._batches_left = 0
        self._fetched: tuple[int, Position] | None = None
        """The global step at which batches were last fetched, and the loader's position before them."""
        self._trained_rows = 0

    def _data_parallel_ranks(self) -> Ranks | None:
        """Return the ranks that get different batches, if neighbouring processes share one model."""
        config = getattr(self.accelerator, "parallelism_config", None)
        if getattr(config, "sp_size", 1) > 1:
            raise SettingError(
                "DeepSpeed's sequence parallelism splits the batches of a DataLoader, and cannot run a loader. Use "
                "context parallelism: set cp_size in place of sp_size."
            )
        sharing = self.get_tp_size() * self.get_cp_size()
        if sharing == 1:
            return None
        return Ranks(self.accelerator.process_index // sharing, self.accelerator.num_processes // sharing)

    def get_train_dataloader(self) -> Loader:
        return _loader(self.train_dataset, "train_dataset")

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Loader:
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        if eval_dataset is None:
            eval_dataset = self.eval_dataset
        return _loader(eval_dataset, "eval_dataset").for_evaluation()

    def get_test_dataloader(self, test_dataset: Any) -> Loader:
        return _loader(test_dataset, "test_dataset").for_evaluation()

    def num_examples(self, dataloader: Loader) -> int:
        return dataloader.epoch_rows

    def log(self, logs: dict[str, float], *arguments: Any, **options: Any) -> None:
        if "train_samples_per_second" in logs:  # Trainer counts per_device_train_batch_size rows in each batch
            rows = float(mean_over_ranks(self._trained_rows)) * self.get_train_dataloader().world_size
            logs["train_samples_per_second"] = round(rows / logs["train_runtime"], 3) if rows else 0.0
        super().log(logs, *arguments, **options)

    def _prepare_inputs(self, inputs: Any) -> Any:
        prepared = super()._prepare_inputs(inputs)
        if isinstance(inputs, Batch) and isinstance(prepared, Batch):
            vars(prepared).update(vars(inputs))
        return prepared

    # Weighting

    def get_batch_samples(self, epoch_iterator: Iterator[Batch], num_batches: int, device: Any) -> tuple[Any, None]:
        loader = self.get_train_dataloader()
        self._fetched = self.state.global_step, getattr(epoch_iterator, "position", loader.sampler.position)
        batches = list(islice(epoch_iterator, num_batches))
        loader.confirm_loop()
        self._weights = iter(loss_weights(batches))
        return batches, None

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> Any:
        self._batch = inputs
        self.current_gradient_accumulation_steps = 1
        # Some versions, such as 5.3, have Accelerate divide by the count of batches too. Under DeepSpeed it never does.
        divisor = 1 if self.is_deepspeed_enabled else self.accelerator.gradient_accumulation_steps
        weight = next(self._weights)
        self._trained_rows += 0 if inputs.filler else len(inputs.rows)
        compute_loss = self.compute_loss

        def weighted_loss(*given: Any, **options: Any) -> Any:
            loss = compute_loss(*given, **options)
            return loss * (weight_of_sum(vars(inputs)) if self._summed_loss.is_in(loss) else weight) * divisor

        self._model_check.before_step(self.model, inputs)
        with _replaced(self, "compute_loss", weighted_loss):
            num_items = self._get_num_items_in_batch([inputs], self.args.device)
            loss = super().training_step(model, inputs, num_items)
        self._model_check.after_step()
        return loss / divisor

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> float | None:
        """Return the count that makes the loss a mean over this batch alone, even if it is split among processes."""
        parts = self.get_cp_size() if self.model.training else 1
        if self.compute_loss_func is None and not (parts > 1 and self.model_accepts_loss_kwargs):
            return None
        count = max(1, self._batch.num_targets)
        if self.args.average_tokens_across_devices:
            count *= self.accelerator.num_processes // self.get_tp_size()
        return count / parts if parts > 1 else count

    # Evaluation. Trainer's loop gathers a step at a time, which needs equally large batches on all ranks.

    def evaluation_loop(
        self,
        dataloader: Loader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        if self.args.batch_eval_metrics:
            raise SettingError("batch_eval_metrics is not supported. Use preprocess_logits_for_metrics to save memory.")
        evaluation = Evaluation(self)
        prediction_step = self.prediction_step
        summed_loss = SummedLoss(self.model)
        self._evaluated = dataloader

        def recorded(model: Any, batch: Batch, *given: Any, **options: Any) -> tuple[None, None, None]:
            self._batch = batch
            loss, logits, labels = prediction_step(model, batch, *given, **options)
            if loss is not None and summed_loss.is_in(loss):
                loss = loss / len(batch.rows)
            evaluation.add(batch, loss, logits, labels)
            return None, None, None

        with _replaced(self, "prediction_step", recorded), closing(summed_loss):
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        return evaluation.completed(output, metric_key_prefix)

    # Checkpoints. Trainer derives the position from its step, which is wrong on another number of ranks.

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            loader = self.get_train_dataloader()
            step, before = self._fetched or (None, loader.sampler.position)
            is_mid_step = step == self.state.global_step  # as at SIGTERM: the step's batches must come again
            saved = {
                "version": _VERSION,
                "loader": loader.state_at(before) if is_mid_step else loader.state_dict(),
                "step": self.state.global_step,
                "planned_steps": self._planned_steps,
            }
            (folder / _FILE).write_text(json.dumps(saved))
        super()._save_checkpoint(model, trial)

    def _inner_training_loop(self, *arguments: Any, resume_from_checkpoint: str | None = None, **options: Any) -> Any:
        self._saved = self._fetched = None
        self._trained_rows = 0
        if resume_from_checkpoint is not None and not self.args.ignore_data_skip:
            self._saved = _saved_in(resume_from_checkpoint)
            self.get_train_dataloader().load_state_dict(self._saved["loader"])
        with closing(SummedLoss(self.model)) as self._summed_loss:
            return super()._inner_training_loop(*arguments, resume_from_checkpoint=resume_from_checkpoint, **options)

    def set_initial_training_values(self, args: Any, dataloader: Loader) -> tuple[Any, ...]:
        values = super().set_initial_training_values(args, dataloader)
        epochs, self._steps_per_epoch, *others, self._planned_steps = values
        if dataloader.is_stream:
            epochs = self._plan_stream(args, dataloader)
            others[-1] = self._step_in_epoch * args.gradient_accumulation_steps + self._batches_left
        elif self._saved:
            self._epoch = self._saved["loader"]["epoch"]
            self._batches_left = dataloader.steps_left()
            steps_left = math.ceil(self._batches_left / args.gradient_accumulation_steps)
            self._step_in_epoch = self._steps_per_epoch - steps_left
            if args.max_steps > 0:
                epochs = self._epochs_for(args.max_steps - self._saved["step"], steps_left)
            elif self._planned_step() >= self._planned_steps:
                epochs = 0
        return epochs, self._steps_per_epoch, *others, self._planned_steps

    def _plan_stream(self, args: Any, stream: Loader) -> int:
        """Plan a stream as one epoch, whatever `num_train_epochs` says. Return the number of epochs to run: 1 or 0."""
        accumulated = args.gradient_accumulation_steps
        self._epoch = 0
        self._batches_left = stream.steps_left()
        self._step_in_epoch = self._saved["step"] if self._saved else 0
        self._steps_per_epoch = self._step_in_epoch + math.ceil(self._batches_left / accumulated)
        if args.max_steps > max(self._steps_per_epoch, math.ceil(len(stream) / accumulated)):
            needed = len(stream) + (args.max_steps - self._step_in_epoch) * accumulated - self._batches_left
            raise SettingError(
                f"max_steps={args.max_steps} takes more batches than the stream has. Give the loader steps={needed}, "
                "or remove max_steps=."
            )
        self._planned_steps = args.max_steps if args.max_steps > 0 else self._steps_per_epoch
        return int(self._batches_left > 0 and self._step_in_epoch < self._planned_steps)

    def _epochs_for(self, steps_to_go: int, steps_left_in_epoch: int) -> int:
        """Return the total number of epochs in which a resumed run takes `steps_to_go` more steps. 0 ends the run."""
        if steps_to_go <= 0:
            return 0
        later_epochs = math.ceil((steps_to_go - steps_left_in_epoch) / self._steps_per_epoch)
        return int(self._epoch + 1 + later_epochs)

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        """Keep the global step counting. With `num_train_epochs`, set the last step from the data that is left."""
        derived: tuple[int, int] = super()._init_training_state(*arguments, **options)
        if not self._saved:
            return derived
        if self.args.max_steps <= 0:
            self.state.max_steps += self.state.global_step - self._planned_step()
        return self._epoch, self._step_in_epoch * self.args.gradient_accumulation_steps

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Load both. With `num_train_epochs`, resume the learning-rate schedule at the same fraction of the data."""
        super()._load_optimizer_and_scheduler(checkpoint)
        if not self._saved or self.args.max_steps > 0 or self._saved["planned_steps"] == self._planned_steps:
            return
        if self._created_lr_scheduler and isinstance(self.lr_scheduler, torch.optim.lr_scheduler.LambdaLR):
            self.lr_scheduler.last_epoch = self._planned_step() - 1
            with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
                self.lr_scheduler.step()

    def get_resumed_dataloader(self, dataloader: Loader, num_batches: int) -> Loader:
        return dataloader

    def _run_epoch(self, *, epoch: int, steps_in_epoch: int, **options: Any) -> None:
        if self._saved and epoch == self._epoch:
            steps_in_epoch = options["steps_trained_in_current_epoch"] + self._batches_left
        # Before 5.25, Trainer calls this function in place of the method.
        with _replaced(transformers.trainer, "skip_first_batches", self.get_resumed_dataloader):
            super()._run_epoch(epoch=epoch, steps_in_epoch=steps_in_epoch, **options)

    def _planned_step(self) -> int:
        """Return the step that a run would be at here, if it had used this number of ranks from the start."""
        return int(self._epoch * self._steps_per_epoch + self._step_in_epoch)


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """This module's `Trainer` for sequence-to-sequence models, with `predict_with_generate`.

    The arguments are those of `transformers.Seq2SeqTrainer`. Whisper generates each row in that row's language and
    task, unless you pass `language=` or `task=` to `evaluate` or `predict`.
    """

    def prediction_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        config = getattr(self.model, "generation_config", None)
        rows = inputs.rows if isinstance(inputs, Batch) and hasattr(config, "lang_to_id") else ()
        row_options = [generate_options(self._evaluated.running_task(), row) for row in rows]
        if not config or not any(row_options):
            return super().prediction_step(model, inputs, *arguments, **options)
        with _replaced(
            self.model, "generate", partial(generate_by_row, self.model.generate, row_options, config.pad_token_id)
        ):
            return super().prediction_step(model, inputs, *arguments, **options)


@contextmanager
def _replaced(owner: object, method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replace a method within a block. It is set on the instance, so that it also overrides a subclass's method."""
    previous = vars(owner).get(method)
    setattr(owner, method, replacement)
    try:
        yield
    finally:
        delattr(owner, method)
        if previous:
            setattr(owner, method, previous)


def _loader(given: Any, name: str) -> Loader:
    if not isinstance(given, Loader):
        raise SettingError(f"{name} must be a wavefeed.Loader, not {type(given).__name__}.")
    return given


def _saved_in(checkpoint: str | os.PathLike[str]) -> dict[str, Any]:
    file = Path(checkpoint, _FILE)
    try:
        saved: dict[str, Any] = json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise SettingError(
            f"{file} is missing or damaged, so the position in the data is unknown. "
            "Pass ignore_data_skip=True to begin the checkpoint's epoch again."
        ) from None
    if saved["version"] != _VERSION:
        raise SettingError(f"{file} has version {saved['version']!r}, which is not {_VERSION}. Upgrade wavefeed.")
    return saved
