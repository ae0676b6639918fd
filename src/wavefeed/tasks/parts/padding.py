"""Stacking sequences of unequal length. Masks come from lengths, never from comparing with the pad value."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.workers.transport import empty


def pad(
    arrays: Iterable[Any], value: float = 0, *, side: str = "right", multiple: int = 1, length: int | None = None
) -> Any:
    """Pad sequences to one length, and stack them. Nothing is truncated.

    In a task's `collate_arrays`, the result is allocated in memory that is shared with the training process, so it is
    never copied.

    Args:
        arrays: The sequences, each shaped (length, ...). They are NumPy arrays, lists or tensors.
        value: The padding value.
        side: The side on which to pad: `"right"` or `"left"`.
        multiple: Round the padded length up to a multiple of this number.
        length: Pad to this fixed length instead of the longest sequence's length.

    Returns:
        An array shaped (count, length, ...), or a tensor if all sequences are tensors.

    Raises:
        Error: If a sequence is longer than `length`, if the shapes differ after the first axis, or if the sequences'
            type cannot hold `value`.

    Examples:
        >>> wf.pad([[1, 2, 3], [4]], -100).tolist()
        [[1, 2, 3], [4, -100, -100]]
        >>> wf.pad([[1, 2, 3], [4]], side="left", multiple=4).tolist()
        [[0, 1, 2, 3], [0, 0, 0, 4]]
    """
    one_of("side", side, ("right", "left"))
    sequences = list(arrays)
    if not sequences or any(getattr(item, "ndim", 1) == 0 or not isinstance(item, Sized) for item in sequences):
        raise SettingError("pad takes one or more sequences, each shaped (length, ...).")
    longest = max(map(len, sequences))
    if length is not None and longest > whole_number("length", length, minimum=0):
        raise Error(
            f"a sequence of {longest} does not fit the fixed length of {length}. "
            "Raise the fixed length, or drop the row."
        )
    width = round_up(length or longest, whole_number("multiple", multiple, minimum=1))

    torch = sys.modules.get("torch")
    if torch and all(isinstance(sequence, torch.Tensor) for sequence in sequences):
        stacked = _tensor_for(sequences, width, value, torch)
    else:
        sequences = _as_arrays(sequences)
        stacked = _array_for(sequences, width, value)
    for row, sequence in zip(stacked, sequences, strict=True):
        if sequence.shape[1:] != stacked.shape[2:]:
            raise Error(
                f"one batch holds arrays shaped {tuple(sequences[0].shape)} and {tuple(sequence.shape)}. "
                "Only lengths may differ, and the length must be the first axis."
            )
        start = width - len(sequence) if side == "left" else 0
        row[:start] = value
        row[start : start + len(sequence)] = sequence
        row[start + len(sequence) :] = value
    return stacked


def padded_columns(
    examples: Sequence[Mapping[str, Any]], values: Mapping[str, float], *, side: str = "right"
) -> dict[str, Any]:
    """Pad each key of `values` that the examples have, using its entry in `values` as the padding value."""
    keys = [key for key in values if key in examples[0]]
    return {key: pad([example[key] for example in examples], values[key], side=side) for key in keys}


def mask(counts: NDArray[np.int64], width: int, dtype: DTypeLike = np.int64, *, side: str = "right") -> NDArray[Any]:
    """Return an array shaped (count, width), with 1 on the real entries of each sequence and 0 on its padding."""
    ones = np.ones(width, dtype)
    masks: NDArray[Any] = pad([ones[:count] for count in counts.tolist()], side=side, length=width)
    return masks


def channel_count(clips: Sequence[Sized]) -> int:
    """Return the number of channels in clips shaped (channels, ...), which must be the same for all."""
    counts = sorted(set(map(len, clips)))
    if len(counts) > 1:
        raise Error(
            f"one batch holds clips of {counts[0]} and of {counts[-1]} channels. Pass channels={counts[-1]} with "
            'channel="all" to repeat mono clips to that number.'
        )
    return counts[0]


def lengths(sequences: Sequence[Sized]) -> NDArray[np.int64]:
    return integers([len(sequence) for sequence in sequences])


def integers(values: Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def round_up(count: Any, multiple: int) -> Any:
    return -(-count // multiple) * multiple


def _as_arrays(sequences: list[Any]) -> list[NDArray[Any]]:
    """Convert the sequences to arrays. An empty list gets the type of the others, not NumPy's default float."""
    arrays = list(map(np.asarray, sequences))
    typed = [array for given, array in zip(sequences, arrays, strict=True) if array.size or hasattr(given, "dtype")]
    if typed and len(typed) < len(arrays):
        return [array if array.size else typed[0][:0] for array in arrays]
    return arrays


def _array_for(arrays: list[NDArray[Any]], width: int, value: float) -> NDArray[Any]:
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind not in "biufc":
        raise SettingError(f"pad takes sequences of numbers, not of {dtype}.")
    if dtype.kind == "b":
        _check_pad_value(value, 0, 1, dtype)
    elif dtype.kind in "iu":
        _check_pad_value(value, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
    return empty((len(arrays), width, *arrays[0].shape[1:]), dtype)


def _tensor_for(tensors: list[Any], width: int, value: float, torch: Any) -> Any:
    dtype = tensors[0].dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    if dtype == torch.bool:
        _check_pad_value(value, 0, 1, dtype)
    elif not (dtype.is_floating_point or dtype.is_complex):
        _check_pad_value(value, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)
    return tensors[0].new_empty((len(tensors), width, *tensors[0].shape[1:]), dtype=dtype)


def _check_pad_value(value: float, lowest: int, highest: int, dtype: object) -> None:
    """Raise an error if an integer type cannot hold the value, which would silently change."""
    if not lowest <= value <= highest or value != int(value):
        raise SettingError(f"{dtype} cannot hold the pad value {value!r}. Give the sequences a wider type.")
