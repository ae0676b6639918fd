import os
from pathlib import Path

import pytest
from helpers import make_corpus
from hypothesis import HealthCheck, settings
from planted import plant

from wavefeed.storage.remote import Remote

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAVEFEED_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setattr(Remote, "_filesystem", _on_loopback_only)
        yield


def _on_loopback_only(remote, made=Remote._filesystem):
    """The public samples name real servers, which no test may ask."""
    assert "127.0.0.1" in f"{remote.url} {dict(remote._access.options)}" or remote.url.startswith("odps:"), remote.url
    return made(remote)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder of this test's own."""
    monkeypatch.setenv("WAVEFEED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def samples():
    """Public sample files, which are kept outside the repository."""
    folder = Path(os.environ.get("WAVEFEED_SAMPLES", Path(__file__).parents[2] / "shared" / "samples"))
    if not folder.is_dir():
        pytest.skip("the public samples are absent; WAVEFEED_SAMPLES names their folder")
    return folder


@pytest.fixture(scope="session")
def manifest(tmp_path_factory, _environment):
    """Forty clips of noise, from 0.2 to 1.0 s."""
    return make_corpus(tmp_path_factory.mktemp("corpus"), [0.2 + 0.02 * (7 * n % 41) for n in range(40)])


@pytest.fixture(scope="session")
def planted(tmp_path_factory, _environment):
    return plant(tmp_path_factory.mktemp("planted"))
