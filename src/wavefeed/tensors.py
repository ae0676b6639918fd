"""Functions over the tensors and arrays in nested dicts, lists and tuples. torch is imported only when needed."""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `function` applied to each tensor in it."""
    import torch

    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def as_tensors(value: Any) -> Any:
    """Return `value` with each numeric NumPy array converted to a tensor, which shares its memory where possible."""
    import torch

    def as_tensor(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "biufc":
            return leaf
        if not (leaf.flags.writeable and leaf.dtype.isnative and min(leaf.strides, default=0) >= 0):
            leaf = np.array(leaf, leaf.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(leaf)

    return map_leaves(as_tensor, value)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `function` applied to each item that is not a container.

    Containers keep their types and attributes. Any other object that holds arrays can define a method `wavefeed_map`,
    which maps them.
    """
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: map_leaves(function, item) for key, item in value.items()})
        return mapped
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if hasattr(type(value), "wavefeed_map"):
        value = value.wavefeed_map(function)
    return function(value)
