"""Stacking sequences of unequal length. Masks come from lengths, never from comparing with the pad value."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.errors import Error
from wavefeed.workers.transport import empty


def padded(
    sequences: Sequence[NDArray[Any]], value: float, *, left: bool = False, length: int | None = None, multiple: int = 1
) -> NDArray[Any]:
    """Arrays shaped (length, ...) as one array (count, length, ...).

    Its length is `length`, or else the longest array's, rounded up to `multiple`.
    """
    first, longest = sequences[0], max(map(len, sequences))
    if length is not None and longest > length:
        raise Error(f"a sequence of {longest} does not fit the fixed length of {length}. Raise that, or drop the row.")
    dtype = np.result_type(*{sequence.dtype for sequence in sequences})
    stacked = empty((len(sequences), round_up(length or longest, multiple), *first.shape[1:]), dtype)
    for row, sequence in zip(stacked, sequences, strict=True):
        if sequence.shape[1:] != first.shape[1:]:
            raise Error(f"one batch holds arrays shaped {first.shape} and {sequence.shape}. Only lengths may differ.")
        start = len(row) - len(sequence) if left else 0
        row[:start] = row[start + len(sequence) :] = value
        row[start : start + len(sequence)] = sequence
    return stacked


def padded_columns(
    examples: Sequence[Mapping[str, Any]], values: Mapping[str, float], *, left: bool = False
) -> dict[str, Any]:
    """Each key of `values` that the examples have, padded with its value."""
    keys = [key for key in values if key in examples[0]]
    return {key: padded([example[key] for example in examples], values[key], left=left) for key in keys}


def mask(counts: NDArray[np.int64], width: int, dtype: DTypeLike = np.int64, *, left: bool = False) -> NDArray[Any]:
    """(count, width), with 1 where a sequence of each length is and 0 on its padding."""
    ones = np.ones(width, dtype)
    return padded([ones[:count] for count in counts.tolist()], 0, left=left, length=width)


def lengths(sequences: Sequence[Sized]) -> NDArray[np.int64]:
    return integers([len(sequence) for sequence in sequences])


def integers(values: Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def round_up(count: Any, multiple: int) -> Any:
    return -(-count // multiple) * multiple
