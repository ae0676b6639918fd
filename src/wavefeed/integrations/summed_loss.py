"""Detecting that a step's loss is a sum over rows, which is the default of transformers' CTC models."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import Module

from wavefeed.errors import SettingError
from wavefeed.integrations.model_check import outermost_transformers_models


class SummedLoss:
    """A recorder of the summed losses that a model computes, until it is closed."""

    def __init__(self, model: Module) -> None:
        summing = filter(_sums_ctc_loss, outermost_transformers_models(model))
        self._hooks = [module.register_forward_hook(self._record) for module in summing]
        self._latest: torch.Tensor | None = None

    def is_in(self, loss: torch.Tensor) -> bool:
        """Return whether the loss of the step that has just run is such a sum, and not a mean."""
        summed, self._latest = self._latest, None
        if summed is None:
            return False
        if not torch.isclose(loss.detach().float(), summed, rtol=1e-2, equal_nan=True).all():
            raise SettingError(
                "the model's CTC loss is a sum, and the step changes it, so the right weight for each batch is "
                "unknown. Load the model with ctc_loss_reduction='mean', and return a mean over the batch."
            )
        return True

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _record(self, module: Module, arguments: Any, output: Any) -> None:
        loss = output.get("loss") if isinstance(output, Mapping) else output[0]
        if isinstance(loss, torch.Tensor) and loss.ndim == 0:
            self._latest = loss.detach().float()


def weight_of_sum(attributes: Mapping[str, Any]) -> int:
    """Return the factor for the summed loss of a batch with these attributes. It undoes the averaging over ranks."""
    return 0 if attributes["filler"] else int(attributes["ranks"].world_size)


def _sums_ctc_loss(model: Module) -> bool:
    """Return whether a model sums a CTC loss. A classifier on the same encoder has the setting too, but ignores it."""
    is_sum = getattr(getattr(model, "config", None), "ctc_loss_reduction", None) == "sum"
    return is_sum and any("CTC" in kind.__name__ for module in model.modules() for kind in type(module).__mro__)
