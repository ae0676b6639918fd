"""Stacking sequences of unequal length."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def padded(sequences: Sequence[NDArray[Any]], value: float) -> torch.Tensor:
    """Arrays shaped (length, ...) as one tensor (count, longest, ...), with `value` after each."""
    first = sequences[0]
    stacked = np.empty((len(sequences), max(map(len, sequences)), *first.shape[1:]), first.dtype)
    for row, sequence in zip(stacked, sequences, strict=True):
        row[: len(sequence)] = sequence
        row[len(sequence) :] = value
    return torch.from_numpy(stacked)


def lengths(sequences: Sequence[Sized]) -> torch.Tensor:
    return torch.from_numpy(np.array([len(sequence) for sequence in sequences], np.int64))
