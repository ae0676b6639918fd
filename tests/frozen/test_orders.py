"""The order of an epoch, the draws and the saved states are those of the release."""

import pytest
from helpers import as_version_1

from . import batches, loaders, plans
from .recordings import assert_same, recorded

# An unshuffled pass now gives each row once, so these have the released order only after a released state is loaded.
UNWEIGHTED = ("mixture, unshuffled", "mixture in rows, unshuffled")


@pytest.mark.usefixtures("ranks_in_turn")
@pytest.mark.parametrize("name", [name for name in recorded("plans") if name not in UNWEIGHTED])
def test_plan(inputs, name):
    assert plans.CASES[name](inputs) == recorded("plans")[name]


@pytest.mark.parametrize("name", recorded("batches"))
def test_values_of_batches(inputs, name):
    assert_same(batches.CASES[name](inputs), recorded("batches")[name])


@pytest.mark.parametrize("name", recorded("loaders"))
class TestLoader:
    @pytest.fixture
    def case(self, inputs, name):
        return loaders.CASES[name](inputs)

    @pytest.fixture
    def expected(self, name):
        return recorded("loaders")[name]

    @pytest.fixture
    def start(self, name, expected):
        """A released state at the top of epoch 0, for a case whose order follows only from that."""
        return expected["state"] | {"epoch": 0, "consumed": 0} if name in UNWEIGHTED else None

    def test_order_and_draws(self, case, start, expected, ranks_in_turn):
        order = loaders.order(case, start)
        assert order | {"state after it": as_version_1(order["state after it"])} == expected["order"]

    def test_heaviest_batches(self, case, start, expected):
        assert loaders.heaviest(case, start) == expected["heaviest"]

    def test_the_same_state_is_saved(self, case, start, expected, ranks_in_turn):
        assert as_version_1(loaders.saved_state(case, start)) == expected["state"]

    def test_a_released_state_continues(self, case, expected, ranks_in_turn):
        assert loaders.rest_of_epoch(case, expected["state"]) == expected["rest"]

    def test_balanced_ranks_get_exactly_the_rows_that_a_released_state_has_left(self, case, expected):
        def visits(rank, world_size):
            loader = loaders.loader_of(case, rank, world_size, expected["state"])
            steps = loader._sampler.order.steps(loader.sampler.position, loader._ranks)
            return [visit for step in steps if not step.filler for visit in step.visits()]

        assert sorted(visits(0, 3) + visits(1, 3) + visits(2, 3)) == sorted(visits(0, 1))
