"""Ray Train, on two workers. Run: python with_ray.py OUT"""

import os
import tempfile
from argparse import Namespace
from itertools import islice
from pathlib import Path

import ray
import torch
from ray import train
from ray.train.torch import TorchTrainer, get_device, prepare_model
from recogniser import Recogniser, make_loader, read_options

import wavefeed as wf


def work(config: dict[str, Namespace]) -> None:
    """The loader is made here, so that each machine has the index in its own cache."""
    options, recogniser = config["options"], Recogniser()
    model, loader = prepare_model(recogniser), make_loader(options)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"model": recogniser, "optimizer": optimizer, "loader": loader}
    if saved := train.get_checkpoint():
        with saved.as_directory() as folder:
            for name, state in torch.load(Path(folder, "state.pt"), map_location="cpu").items():
                parts[name].load_state_dict(state)

    for _ in range(loader.state_dict()["epoch"], options.epochs):
        batches = iter(loader)
        while window := list(islice(batches, options.accumulate)):
            for batch, weight in zip(window, wf.loss_weights(window), strict=True):
                (model(**batch.to(get_device()))["loss"] * weight).backward()
            optimizer.step()
            optimizer.zero_grad()
            with tempfile.TemporaryDirectory() as folder:
                torch.save({name: part.state_dict() for name, part in parts.items()}, Path(folder, "state.pt"))
                first = train.get_context().get_world_rank() == 0
                train.report({}, checkpoint=train.Checkpoint.from_directory(folder) if first else None)


if __name__ == "__main__":
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    options = read_options(__doc__)
    ray.init(include_dashboard=False, runtime_env={"env_vars": {"PYTHONPATH": str(Path(__file__).absolute().parent)}})
    result = TorchTrainer(
        work,
        train_loop_config={"options": options},
        scaling_config=train.ScalingConfig(num_workers=2, use_gpu=torch.cuda.device_count() >= 2),
        run_config=train.RunConfig("run", str(options.out), failure_config=train.FailureConfig(max_failures=1)),
    ).fit()
    with result.checkpoint.as_directory() as folder:
        torch.save(torch.load(Path(folder, "state.pt"))["model"], options.out / "weights.pt")
