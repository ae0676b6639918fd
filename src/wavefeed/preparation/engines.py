"""Engines, which run a job's shards in local processes or as Ray tasks."""

import copy
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from wavefeed.errors import SettingError, is_list, one_of, whole_number
from wavefeed.workers.cores import cores_for_this_rank
from wavefeed.workers.on_ray import ENGINES, map_on_ray
from wavefeed.workers.pool import Pool


@dataclass(frozen=True)
class Engine:
    """Where a job runs, "local" or "ray", with its workers and devices."""

    name: str
    workers: int | None
    device: str | Sequence[str] = "cpu"
    workers_per_gpu: int = 2
    """With two, one worker decodes while the other uses the GPU. Batched work decodes ahead, so it needs only one."""

    def __post_init__(self) -> None:
        one_of("engine", self.name, ENGINES)
        if self.workers is not None:
            whole_number("workers", self.workers, minimum=self.name == "ray")
        if self.name == "ray" and self.device not in ("cpu", "cuda"):
            raise SettingError(f"Ray chooses the GPUs itself, and cannot use {self.device!r}. Pass device='cuda'.")
        if self.name == "local":
            self._checked_devices()

    def map(
        self, function: Any, jobs: Iterable[Any], count: int, *, heavy: bool, in_order: bool = True
    ) -> Generator[Any, None, None]:
        """Yield the results of `function` for up to `count` jobs, in order or else as they finish.

        Each worker gets a copy of `function` with its `device` set. A `heavy` function, which is slow to start, runs in
        this process only with `workers=0`.
        """
        if not count:
            return
        if self.name == "ray":
            gpus = 1 / self.workers_per_gpu if self.device == "cuda" else 0.0
            yield from map_on_ray(
                _on_device(function, str(self.device)), jobs, at_once=self.workers, gpus=gpus, in_order=in_order
            )
            return
        devices = self._checked_devices()
        pool = Pool(
            _on_device(function, devices[0]),
            self._local_workers(devices, count, heavy),
            work_while_starting=self.workers is None and not heavy,
            for_worker=lambda number: _on_device(function, devices[number % len(devices)]),
        )
        with closing(pool):
            yield from pool.map(jobs) if in_order else pool.map_as_done(jobs)

    def _local_workers(self, devices: list[str], count: int, heavy: bool) -> int:
        if self.workers is not None:
            return min(self.workers, count)
        default = cores_for_this_rank() if devices == ["cpu"] else self.workers_per_gpu * len(devices)
        jobs_for_workers = count if heavy else count - 1  # this process takes a light job while they start
        return min(default, jobs_for_workers)

    def _checked_devices(self) -> list[str]:
        """Return the names of the devices to use. "cuda" means every GPU, or under torchrun this rank's GPU."""
        if self.device == "cpu":
            return ["cpu"]
        import torch

        from wavefeed.loader.device import checked_device

        given = self.device if is_list(self.device) and self.device else [self.device]
        devices = [str(checked_device(name)) for name in given]  # type: ignore[arg-type]
        gpus = torch.cuda.device_count()
        all_gpus = [f"cuda:{number}" for number in range(gpus)]
        absent = [device for device in devices if device.startswith("cuda:") and device not in all_gpus]
        if absent:
            raise SettingError(f"there is no {absent[0]}: PyTorch finds {gpus} GPUs.")
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
            all_gpus = [all_gpus[int(os.environ["LOCAL_RANK"]) % gpus]] if gpus else []
        return all_gpus if devices == ["cuda"] else devices


def _on_device(function: Any, device: str) -> Any:
    function = copy.copy(function)
    function.device = device
    return function
