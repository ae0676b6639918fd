"""The order of an epoch, the draws and the saved states are those of the release."""

import pytest
from helpers import as_version_1

from . import batches, loaders, plans
from .recordings import assert_same, recorded


@pytest.mark.parametrize("name", recorded("plans"))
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

    def test_order_and_draws(self, case, expected):
        order = loaders.order(case)
        assert order | {"state after it": as_version_1(order["state after it"])} == expected["order"]

    def test_heaviest_batches(self, case, expected):
        assert loaders.heaviest(case) == expected["heaviest"]

    def test_the_same_state_is_saved(self, case, expected):
        assert as_version_1(loaders.saved_state(case)) == expected["state"]

    def test_a_released_state_continues(self, case, expected):
        assert loaders.rest_of_epoch(case, expected["state"]) == expected["rest"]
