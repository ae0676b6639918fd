"""Where a job's shards are worked on: in local processes, or as Ray's tasks. Results come in order either way."""

import copy
import logging
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle

from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.workers.cores import own_share_of_cores
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import OneThread

_WORKERS_A_GPU = 2  # one decodes while the other's clip is on the GPU
_RETRIES = 8
_loaded: dict[str, Any] = {}


@dataclass(frozen=True)
class Engine:
    """The place where jobs run, "local" or "ray", with its workers and devices."""

    name: str
    workers: int | None
    device: str | Sequence[str] = "cpu"

    def __post_init__(self) -> None:
        one_of("engine", self.name, ("local", "ray"))
        if self.workers is not None:
            whole_number("workers", self.workers, least=self.name == "ray")
        if self.name == "ray" and self.device not in ("cpu", "cuda"):
            raise SettingError("Ray chooses the GPUs itself: give device='cuda'.")
        if self.name == "local":
            self._checked_devices()

    def map(self, function: Any, jobs: Iterable[Any], count: int, *, heavy: bool) -> Generator[Any, None, None]:
        """The results of `function` for `count` jobs, in order.

        Each worker's copy of `function` has its own `device`. A `heavy` one is kept out of this process.
        """
        if not count:
            return
        if self.name == "ray":
            yield from self._on_ray(_on_device(function, str(self.device)), jobs)
            return
        devices = self._checked_devices()
        pool = Pool(
            _on_device(function, devices[0]),
            self._local_workers(devices, count, heavy),
            cover_start=self.workers is None and not heavy,
            for_worker=lambda number: _on_device(function, devices[number % len(devices)]),
        )
        with closing(pool):
            yield from pool.map(jobs)

    def _local_workers(self, devices: list[str], count: int, heavy: bool) -> int:
        if self.workers is not None:
            return min(self.workers, count)
        usual = own_share_of_cores() if devices == ["cpu"] else _WORKERS_A_GPU * len(devices)
        jobs_for_workers = count if heavy else count - 1  # this process takes a light job while they start
        return min(usual, jobs_for_workers)

    def _checked_devices(self) -> list[str]:
        """The names of the devices to use, where "cuda" stands for every GPU."""
        if self.device == "cpu":
            return ["cpu"]
        import torch

        from wavefeed.loader.device import checked_device

        is_list = isinstance(self.device, list | tuple) and len(self.device) > 0
        given = self.device if is_list else [self.device]
        devices = [str(checked_device(one)) for one in given]  # type: ignore[arg-type]
        gpus = torch.cuda.device_count()
        every = [f"cuda:{number}" for number in range(gpus)]
        absent = [device for device in devices if device.startswith("cuda:") and device not in every]
        if absent:
            raise SettingError(f"there is no {absent[0]}: PyTorch finds {gpus} GPUs.")
        return every if devices == ["cuda"] else devices

    def _on_ray(self, function: Callable[[Any], Any], jobs: Iterable[Any]) -> Generator[Any, None, None]:
        try:
            import ray
        except ImportError:
            raise SettingError("engine='ray' needs another package. Install wavefeed[ray].") from None
        connects_here = not ray.is_initialized()
        if connects_here:
            try:
                ray.init(address="auto", logging_level=logging.ERROR, log_to_driver=False)
            except ConnectionError:
                raise SettingError("no Ray cluster was found. Run `ray start --head`, or set RAY_ADDRESS.") from None
        pending: deque[Any] = deque()
        try:
            gpus = 1 / _WORKERS_A_GPU if self.device == "cuda" else 0.0
            if gpus and not ray.cluster_resources().get("GPU"):
                raise SettingError("device='cuda', but the Ray cluster has no GPU.")
            # Without max_calls=0, Ray would start a new process, and so load the model again, for each shard on a GPU.
            task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_run)
            token = uuid.uuid4().hex
            stored_function = ray.put(cloudpickle.dumps(function))
            submit = partial(task.remote, token, [stored_function])  # in a list, so that Ray does not fetch it
            for job in jobs:
                pending.append(submit(job))
                while len(pending) >= self._most_pending(ray):
                    yield _unwrapped(ray.get(pending.popleft()))
            while pending:
                yield _unwrapped(ray.get(pending.popleft()))
        except ray.exceptions.RayError as error:
            raise Error(f"Ray gave up on a shard: {error}\nRun the same job again, and it will go on.") from None
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)
            if connects_here:
                ray.shutdown()

    def _most_pending(self, ray: Any) -> float:
        """The most jobs that Ray holds at once: `workers`, or two for each core that the cluster has now."""
        if self.workers:
            return self.workers
        cores: float = ray.cluster_resources().get("CPU", 1)
        return 2 * max(1, cores)


def _on_device(function: Any, device: str) -> Any:
    function = copy.copy(function)
    function.device = device
    return function


def _run(token: str, function: list[Any], job: Any) -> Any:
    """Run a job in one of Ray's workers, which keeps the function, with its model, for the job's later shards."""
    import ray

    try:
        if token not in _loaded:
            _loaded.clear()
            _loaded[token] = pickle.loads(ray.get(function[0]))
        with OneThread()():
            return _loaded[token](job)
    except (Error, OSError) as error:
        return error


def _unwrapped(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result
