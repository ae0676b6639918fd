import gc
import os
import tempfile
from pathlib import Path

import pytest
import torch
from helpers import make_corpus
from hypothesis import HealthCheck, settings
from planted import plant
from sounds import Files

from wavefeed.storage.remote import Remote

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# For the processes that run the tests: idle math threads sleep, where they would spin on the other process's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

QUICK = "not slow and not system"  # the selection that pyproject.toml makes the default
SYSTEM = Path(__file__).with_name("system")


def pytest_configure(config):
    if config.option.markexpr != QUICK:
        return
    names_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    if names_paths and QUICK not in config.invocation_params.args:
        config.option.markexpr = "not slow"  # whoever names a file or a folder means its system tests too
    else:
        _forbid_downloads(config)


def _forbid_downloads(config):
    """Make a test fail that needs a published model, also on a machine that has downloaded it before."""
    empty = tempfile.TemporaryDirectory(prefix="empty-hf-home-")
    config.add_cleanup(empty.cleanup)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setenv("HF_HOME", empty.name)
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE"):
        patch.delenv(name, raising=False)


def pytest_ignore_collect(collection_path, config):
    """The quick tests do not wait for the system tests to import their frameworks."""
    if collection_path == SYSTEM and config.option.markexpr == QUICK:
        return True
    return None


def pytest_itemcollected(item):
    if item.path.is_relative_to(SYSTEM):
        item.add_marker(pytest.mark.system)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_collection_finish():
    """Spare each later garbage collection the walk through all that torch and transformers made at import."""
    gc.freeze()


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
    is_in_process = remote.url.startswith(("odps:", "unpacked:"))
    assert "127.0.0.1" in f"{remote.url} {dict(remote._access.options)}" or is_in_process, remote.url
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
def sounds(tmp_path_factory, _environment):
    """Six seconds of speech in each compressed format, by name. Tests must not change them."""
    return Files(tmp_path_factory.mktemp("sounds"))


@pytest.fixture(scope="session")
def planted(tmp_path_factory, _environment):
    return plant(tmp_path_factory.mktemp("planted"))
