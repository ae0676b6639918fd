import pytest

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


@pytest.fixture(scope="package")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("frozen-inputs"))
