"""wavefeed.pad, against torch's pad_sequence."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import wavefeed as wf


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=5),
    st.sampled_from([(), (3,), (2, 2)]),
    st.sampled_from([torch.float32, torch.int16]),
    st.sampled_from(["left", "right"]),
    st.integers(1, 4),
)
def test_arrays_give_an_array_and_tensors_a_tensor(lengths, rest, dtype, side, multiple):
    tensors = [torch.arange(length * int(np.prod(rest))).reshape(length, *rest).to(dtype) for length in lengths]
    widest = torch.zeros(-(-max(lengths) // multiple) * multiple, *rest, dtype=dtype)
    expected = pad_sequence([*tensors, widest], batch_first=True, padding_value=-100, padding_side=side)[:-1]
    torch.testing.assert_close(wf.pad(tensors, -100, side=side, multiple=multiple), expected)
    from_arrays = wf.pad([tensor.numpy() for tensor in tensors], value=-100, side=side, multiple=multiple)
    torch.testing.assert_close(torch.from_numpy(from_arrays), expected)


def test_lists_keep_their_type_beside_an_empty_one():
    padded = wf.pad([[], [7, 8]], -1, length=3)
    assert (padded.dtype, padded.tolist()) == (np.int64, [[-1, -1, -1], [7, 8, -1]])


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ([], {}, "one or more"),
        ([1, 2], {}, "one or more"),
        ([["a"]], {}, "numbers"),
        ([np.zeros((2, 5)), np.zeros((2, 7))], {}, "Only lengths may differ"),
        ([np.zeros(3, np.uint8)], {"value": -100}, "cannot hold"),
        ([torch.zeros(3, dtype=torch.int64)], {"value": 0.5}, "cannot hold"),
        ([[1, 2]], {"length": 1}, "does not fit"),
        ([[1]], {"side": "both"}, "side must"),
        ([[1]], {"multiple": 0}, "multiple must"),
    ],
)
def test_what_cannot_be_padded_is_refused(arrays, options, cause):
    with pytest.raises(wf.Error, match=cause):
        wf.pad(arrays, **options)
