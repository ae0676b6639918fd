"""Ranking batches by the memory that they may need, for any model."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs


def heaviest_first(longest: Sequence[Costs], sizes: NDArray[np.int64], count: int) -> list[int]:
    """Return the indexes of up to `count` batches, heaviest first.

    `longest` has each batch's longest row in each unit, and `sizes` its number of rows. The heaviest batch depends on
    the model, so the result alternates between several measures: rows × longest row, the same with the length squared
    (attention), rows × seconds × tokens (a transducer), and rows alone.
    """
    measures = [
        *(sizes * length for length in longest),
        *(sizes * length**2 for length in longest),
        sizes * np.prod(longest, axis=0),
        sizes,
    ]
    rankings = np.array([np.argsort(-measure, kind="stable")[:count] for measure in measures])
    interleaved = rankings.T.ravel().tolist()
    return list(islice(dict.fromkeys(interleaved), count))
