"""Deterministic results from third-party code that uses global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global random generators of Python, NumPy and PyTorch (CPU) for a `with` block.

    Their previous states are restored afterwards. In `Task.example`, put `with wf.seeded(rng):` around a third-party
    processor or augmentation that uses global generators, so that batches are deterministic.

    Args:
        rng: The generator to take the seed from. Pass the one that `Task.example` received.
    """
    import torch

    seed = int(rng.integers(2**32))
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
