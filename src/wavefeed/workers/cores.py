"""How many cores this process has, and how many it should use beside the other ranks on the machine."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_LOCAL_RANKS = (
    "LOCAL_WORLD_SIZE",  # torchrun, Accelerate and Ray Train
    "LOCAL_SIZE",  # DeepSpeed
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH and Intel MPI
)
_SLURM_TASKS = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE")


def usable_cores() -> int:
    """Return the number of cores that this process may keep busy."""
    return _cores_of(0)


def cores_for_this_rank() -> int:
    """Return this rank's part of the machine's cores, which is at least 1.

    A launcher may already have bound each rank to its part, so the launcher's cores are divided, not this process's.
    """
    usable = usable_cores()
    ranks = _number_in(_LOCAL_RANKS)
    if ranks is None and "SLURM_LOCALID" in os.environ and "LOCAL_RANK" not in os.environ:
        if per_task := _number_in(("SLURM_CPUS_PER_TASK",)):
            return min(usable, per_task)
        ranks = _number_in(_SLURM_TASKS)
    launcher_cores = usable
    with suppress(OSError):
        launcher_cores = max(usable, _cores_of(os.getppid()))
    return max(1, min(usable, launcher_cores // (ranks or _ranks_of_lightning())))


def _ranks_of_lightning() -> int:
    """Estimate the ranks on this machine. Lightning gives only the total, but a machine has no more ranks than GPUs."""
    ranks = _number_in(("WORLD_SIZE",)) if "LOCAL_RANK" in os.environ else None
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch and ranks else 0  # which does not start CUDA
    return min(ranks or 1, gpus or ranks or 1)


def _number_in(variables: tuple[str, ...]) -> int | None:
    """Return the number at the start of the first variable that begins with one. SLURM writes "4(x2),3"."""
    found = (re.match(r"[1-9][0-9]*", os.environ.get(name, "")) for name in variables)
    return next((int(number[0]) for number in found if number), None)


def _cores_of(process: int) -> int:
    cores = len(os.sched_getaffinity(process)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """Yield the CPU quota, in cores, of this process's cgroup and of each one above it.

    A container sees its cgroup as the root.
    """
    try:
        lines = _PROCESS_CGROUPS.read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # versions 1 and 2
        cgroup = Path(path.lstrip("/"))
        for folder in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                text = " ".join((_CGROUPS / controllers / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
