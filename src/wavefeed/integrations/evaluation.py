"""One evaluation under Hugging Face's Trainer: each row once, in the corpus's order, and no filler."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as trees
from transformers import EvalPrediction
from transformers.trainer_utils import denumpify_detensorize

from wavefeed.distributed.results import Results, mean_over_ranks
from wavefeed.errors import SettingError
from wavefeed.loader.batch import Batch
from wavefeed.text.marks import IGNORED


class Evaluation:
    """The results of one evaluation, which are kept by row on each rank and gathered at its end."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._results = Results()
        self._loss: float | None = None
        self._targets = 0
        self._structure: Any = None

    def add(self, batch: Batch, loss: torch.Tensor | None, logits: Any, labels: Any) -> None:
        """Store what `prediction_step` returned for a batch."""
        if loss is not None:
            self._add_loss(loss, batch.num_targets)
        rows = len(batch.rows)
        leaves, self._structure = trees.tree_flatten(self._for_metrics(batch, loss, logits, labels))
        by_leaf = [_by_row(leaf, rows) for leaf in leaves]
        self._results.add(batch, list(zip(*by_leaf, strict=True)))

    def _add_loss(self, mean: torch.Tensor, targets: int) -> None:
        if self._loss is None:
            self._loss = 0.0
        if targets:  # a mean over no targets may be NaN
            self._loss += float(mean) * targets
            self._targets += targets

    def _for_metrics(self, batch: Batch, loss: torch.Tensor | None, logits: Any, labels: Any) -> dict[str, Any]:
        """Return one batch's part of the arguments of `EvalPrediction`."""
        trainer = self._trainer
        if logits is not None and trainer.preprocess_logits_for_metrics is not None:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
        kept = {"predictions": logits, "label_ids": labels}
        if "inputs" in trainer.args.include_for_metrics:
            kept["inputs"] = batch[getattr(trainer.model, "main_input_name", "input_ids")]
        if "loss" in trainer.args.include_for_metrics and loss is not None:
            kept["losses"] = loss.repeat(len(batch.rows))
        return kept

    def completed(self, output: Any, prefix: str) -> Any:
        """Return `output`, which Trainer made without any results, with the results and metrics of all ranks."""
        rows = [result for _, result in self._results.gather()]
        leaves = [_stacked(leaf) for leaf in zip(*rows, strict=True)]
        kept = trees.tree_unflatten(leaves, self._structure)
        metrics = {}
        if self._trainer.compute_metrics and kept["predictions"] is not None and kept["label_ids"] is not None:
            metrics = denumpify_detensorize(self._trainer.compute_metrics(EvalPrediction(**kept)))
        if self._loss is not None:
            metrics[f"{prefix}_loss"] = float(mean_over_ranks(self._loss) / mean_over_ranks(self._targets))
        metrics = {_prefixed(key, prefix): value for key, value in metrics.items()}
        return output._replace(
            predictions=kept["predictions"],
            label_ids=kept["label_ids"],
            metrics=output.metrics | metrics,
            num_samples=len(rows),
        )


def _prefixed(key: str, prefix: str) -> str:
    return key if key.startswith(f"{prefix}_") else f"{prefix}_{key}"


def _by_row(leaf: Any, rows: int) -> list[Any]:
    """Split a tensor into one array for each row. None gives None for each row."""
    if leaf is None:
        return [None] * rows
    if not isinstance(leaf, torch.Tensor) or leaf.shape[:1] != (rows,):
        raise SettingError(
            "the model returns an output that is not a tensor with one entry for each row. "
            "Remove that output with ignore_keys= or preprocess_logits_for_metrics=."
        )
    if leaf.dtype == torch.bfloat16:  # which NumPy lacks
        leaf = leaf.float()
    return [np.array(row) for row in leaf.numpy(force=True)]


def _stacked(rows: tuple[Any, ...]) -> Any:
    """Stack the rows' arrays, padded with -100 as Trainer pads. Booleans and unsigned integers are padded with 0."""
    if rows[0] is None:
        return None
    dtype = rows[0].dtype
    padding = 0 if dtype.kind in "bu" else IGNORED
    shape = np.max([row.shape for row in rows], axis=0).astype(int)
    stacked: Any = np.full((len(rows), *shape), padding, dtype)
    for index, row in enumerate(rows):
        filled = [slice(size) for size in row.shape]
        stacked[(index, *filled)] = row
    return stacked
