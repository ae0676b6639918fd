"""What our own tasks share. They collate into NumPy's arrays, so that a worker need not import torch."""

from abc import abstractmethod
from typing import Any

import numpy as np

from wavefeed.tasks.task import Task


class NativeTask(Task):
    def collate(self, examples: list[Any]) -> dict[str, Any]:
        """The batch that the model takes."""
        batch: dict[str, Any] = as_tensors(self._collated(examples))
        return batch

    @abstractmethod
    def _collated(self, examples: list[Any]) -> dict[str, Any]:
        """The same with arrays in place of tensors."""

    def _is_unchanged(self, *methods: str) -> bool:
        """Whether no user's code stands in for these, and so may rely on what they take and give."""
        homes = (getattr(getattr(self, name), "__globals__", {}).get("__name__", "") for name in methods)
        return all(home.startswith("wavefeed.tasks.") for home in homes)


def as_tensors(value: Any) -> Any:
    """`value` with a tensor on the same memory for each array in it."""
    import torch

    if isinstance(value, dict):
        return {key: as_tensors(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(as_tensors, value))
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
