"""Mapping a function over jobs on a Ray cluster, as a `Pool` does on this machine."""

import logging
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

from wavefeed.errors import Error, SettingError
from wavefeed.workers.pickling import pickled
from wavefeed.workers.sending import to_workers
from wavefeed.workers.threads import OneThread

ENGINES = ("local", "ray")
_RETRIES = 8
_loaded: dict[str, Any] = {}


def map_on_ray(
    function: Callable[[Any], Any],
    jobs: Iterable[Any],
    *,
    at_once: int | None = None,
    gpus: float = 0.0,
    in_order: bool = True,
) -> Generator[Any, None, None]:
    """Yield each job's result. Ray holds `at_once` jobs at a time: by default two for each core that it then has."""
    try:
        import ray
    except ImportError:
        raise SettingError('engine="ray" needs the package ray. Install wavefeed[ray].') from None
    connects_here = not ray.is_initialized()
    if connects_here:
        try:
            ray.init(address="auto", logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError:
            raise SettingError("no Ray cluster was found. Run `ray start --head`, or set RAY_ADDRESS.") from None
    pending: deque[Any] = deque()

    def next_result() -> Any:
        reference = pending[0] if in_order else ray.wait(list(pending))[0][0]
        pending.remove(reference)
        return _unwrapped(ray.get(reference))

    try:
        if gpus and not ray.cluster_resources().get("GPU"):
            raise SettingError('device="cuda", but the Ray cluster has no GPU. Add a GPU node, or use device="cpu".')
        # Without max_calls=0, Ray would start a new process, and so load the model again, for each job on a GPU.
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_run)
        with to_workers():
            stored_function = ray.put(pickled(function))
        submit = partial(task.remote, uuid.uuid4().hex, [stored_function])  # in a list, so that Ray does not fetch it
        for job in jobs:
            with to_workers():
                pending.append(submit(job))
            while len(pending) >= (at_once or 2 * max(1, ray.cluster_resources().get("CPU", 1))):
                yield next_result()
        while pending:
            yield next_result()
    except ray.exceptions.RayError as error:
        raise Error(f"Ray gave up on a shard: {error}\nRun the same job again to resume it.") from None
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)
        if connects_here:
            ray.shutdown()


def _run(token: str, function: list[Any], job: Any) -> Any:
    """Run a job in one of Ray's workers, which keeps the function, with its model, for the later jobs."""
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
