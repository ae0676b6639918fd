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
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._results = trainer, Results()
        self._loss: float | None = None
        self._targets = 0
        self._structure: Any = None

    def add(self, batch: Batch, loss: torch.Tensor | None, logits: Any, labels: Any) -> None:
        trainer, rows = self._trainer, len(batch.rows)
        if loss is not None:
            self._loss = (self._loss or 0.0) + (batch.num_targets and float(loss) * batch.num_targets)
            self._targets += batch.num_targets
        if logits is not None and trainer.preprocess_logits_for_metrics is not None:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
        kept = {"predictions": logits, "label_ids": labels}
        if "inputs" in trainer.args.include_for_metrics:
            kept["inputs"] = batch[getattr(trainer.model, "main_input_name", "input_ids")]
        if "loss" in trainer.args.include_for_metrics and loss is not None:
            kept["losses"] = loss.repeat(rows)
        leaves, self._structure = trees.tree_flatten(kept)
        if not all(leaf is None or (isinstance(leaf, torch.Tensor) and leaf.shape[:1] == (rows,)) for leaf in leaves):
            raise SettingError(
                "the model gives something that is not a tensor with one entry for each row. "
                "Leave it out with ignore_keys= or preprocess_logits_for_metrics=."
            )
        by_row = [[None] * rows if leaf is None else list(map(np.array, _array(leaf))) for leaf in leaves]
        self._results.add(batch, list(zip(*by_row, strict=True)))

    def completed(self, output: Any, prefix: str) -> Any:
        """`output`, which Trainer made without any results, with those of all ranks."""
        rows = [result for _, result in self._results.gather()]
        kept = trees.tree_unflatten(list(map(_stacked, zip(*rows, strict=True))), self._structure)
        metrics = {}
        if self._trainer.compute_metrics and kept["predictions"] is not None and kept["label_ids"] is not None:
            metrics = denumpify_detensorize(self._trainer.compute_metrics(EvalPrediction(**kept)))
        if self._loss is not None:
            metrics[f"{prefix}_loss"] = float(mean_over_ranks(self._loss) / mean_over_ranks(self._targets))
        metrics = {key if key.startswith(f"{prefix}_") else f"{prefix}_{key}": value for key, value in metrics.items()}
        return output._replace(
            predictions=kept["predictions"],
            label_ids=kept["label_ids"],
            metrics=output.metrics | metrics,
            num_samples=len(rows),
        )


def _array(tensor: torch.Tensor) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _stacked(rows: tuple[Any, ...]) -> Any:
    """Padded with -100, as Trainer pads."""
    if rows[0] is None:
        return None
    shape = np.max([row.shape for row in rows], axis=0).astype(int)
    stacked: Any = np.full((len(rows), *shape), 0 if rows[0].dtype.kind in "bu" else IGNORED, rows[0].dtype)
    for place, row in enumerate(rows):
        stacked[place : place + 1][(..., *map(slice, row.shape))] = row
    return stacked
