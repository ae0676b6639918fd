"""The trainers save version 1 of their states, and continue from those that the release saved."""

import pytest

from . import trainers
from .recordings import recorded

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("name", recorded("trainers"))
def test_a_released_state_continues(inputs, tmp_path, name, ranks_in_turn):
    run = trainers.RUNS[name](inputs, tmp_path)
    expected = recorded("trainers")[name]
    assert run.saved_state() == expected["state"]
    assert trainers.rest_of_run(run, expected["state"]) == expected["rest"]
