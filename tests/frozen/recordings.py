"""The recordings under expected/, the forms in which results are kept there, and the comparison with them."""

import hashlib
import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

EXPECTED = Path(__file__).with_name("expected")
KEPT_FLOATS = 12
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1e-5


@cache
def recorded(topic):
    """What the release gave for each case of a topic."""
    return json.loads((EXPECTED / f"{topic}.json").read_text())


def digest(value):
    """A short hash of lists, texts and whole numbers."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def outline(value):
    """A batch, or a value in one, as JSON. Floats vary with the processor, so some are kept in place of a hash."""
    if isinstance(value, Mapping):
        return {key: outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [outline(item) for item in value]
    if not hasattr(value, "shape"):
        return value
    array = np.asarray(value)
    form = f"{type(value).__name__} of {array.dtype} {array.shape}"
    if array.dtype.kind != "f":
        return f"{form} {digest(array.tolist())}"
    flat = array.ravel().astype(np.float64)
    places = np.arange(KEPT_FLOATS) * 7919 % len(flat)
    figures = [np.abs(flat).mean(), *flat[places]]
    return {"form": form, "mean size, then some values": [float(f"{figure:.7g}") for figure in figures]}


def outline_of_epoch(loader):
    """The ids, targets and values of each batch of a loader's next epoch."""
    return [{"ids": batch.ids, "targets": batch.num_targets, "values": outline(batch)} for batch in loader]


def assert_same(found, expected, place="the result"):
    """Floats must be close, and all else equal."""
    if isinstance(expected, dict):
        assert set(found) == set(expected), f"{place} has the keys {list(found)}, not {list(expected)}"
        for key in expected:
            assert_same(found[key], expected[key], f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{place} has {len(found)} items, not {len(expected)}"
        for number, item in enumerate(expected):
            assert_same(found[number], item, f"{place}[{number}]")
    elif isinstance(expected, float):
        close = math.isclose(found, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
        assert close, f"{place} is {found}, not {expected}"
    else:
        assert found == expected, f"{place} is {found!r}, not {expected!r}"
