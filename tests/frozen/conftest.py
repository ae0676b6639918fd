import pytest

from wavefeed.plan.epochs import schedule

from .inputs import Inputs


def pytest_configure(config):
    config.addinivalue_line("markers", "system: starts a trainer or a server, or imports a heavy framework")


@pytest.fixture(scope="package", autouse=True)
def _own_cache_and_one_rank(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAVEFEED_CACHE", str(tmp_path_factory.mktemp("frozen-cache")))
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def ranks_in_turn(monkeypatch):
    """The releases dealt batches to the ranks in turn, which is what blocks of one step do."""
    monkeypatch.setattr(schedule, "BLOCK_STEPS", 1)


@pytest.fixture(scope="package")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("frozen-inputs"))
