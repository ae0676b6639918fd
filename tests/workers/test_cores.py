import os

import pytest

from wavefeed.workers import cores


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Sixteen cores, and no quota."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)))
    monkeypatch.setattr(cores, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({}, 16),
        ({"LOCAL_WORLD_SIZE": "4"}, 4),
        ({"LOCAL_WORLD_SIZE": "32"}, 1),
        ({"LOCAL_SIZE": "8", "LOCAL_RANK": "1", "WORLD_SIZE": "64"}, 2),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 8),
        ({"MPI_LOCALNRANKS": "2"}, 8),
        ({"SLURM_LOCALID": "0", "SLURM_CPUS_PER_TASK": "3"}, 3),
        ({"SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "4(x2),3"}, 4),
        ({"SLURM_LOCALID": "0", "SLURM_CPUS_PER_TASK": "16", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "8"}, 2),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "4"}, 4),
    ],
)
def test_a_ranks_share_under_each_launcher(monkeypatch, variables, share):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cores.cores_for_this_rank() == share


def test_a_rank_that_is_bound_to_its_share_keeps_all_of_it(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16 if process else 4)))
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    assert cores.cores_for_this_rank() == 4


@pytest.mark.parametrize(
    ("own", "files", "usable"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        (
            "3:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_quota_of_a_cgroup_or_of_one_above_it(tmp_path, own, files, usable):
    for name, text in (files | {"cgroup": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.usable_cores() == cores.cores_for_this_rank() == usable
