"""Plain DDP, with torch.distributed.checkpoint. Run: torchrun --nproc-per-node 2 with_ddp.py OUT"""

import os
from contextlib import nullcontext
from itertools import islice

import torch
from recogniser import Recogniser, make_loader, read_options
from torch import distributed
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import wavefeed as wf

options = read_options(__doc__)
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
model = torch.nn.parallel.DistributedDataParallel(Recogniser().to(device))
optimizer, loader, step = torch.optim.AdamW(model.parameters(), lr=3e-3), make_loader(options), 0


def everything() -> dict[str, object]:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "loader": loader}


if saved := sorted(options.out.glob("step-*/.metadata")):  # that file is written last
    checkpoint.load(state := everything(), checkpoint_id=saved[-1].parent)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    step = int(saved[-1].parent.name.removeprefix("step-"))

for _ in range(loader.state_dict()["epoch"], options.epochs):
    batches = iter(loader)
    while window := list(islice(batches, options.accumulate)):
        for batch, weight in zip(window, wf.loss_weights(window), strict=True):
            with nullcontext() if batch is window[-1] else model.no_sync():
                (model(**batch.to(device))["loss"] * weight).backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        checkpoint.save(everything(), checkpoint_id=options.out / f"step-{step:08}")

results = wf.Results()
with torch.no_grad():
    for batch in make_loader(options, shuffle=False):
        best = model.module(**batch.to(device))["best"]
        results.add(batch, [row[:length] for row, length in zip(best, batch["speech_lengths"], strict=True)])
decoded = results.gather()
if distributed.get_rank() == 0:
    print(f"decoded {len(decoded)} rows")
    torch.save(model.module.state_dict(), options.out / "weights.pt")
distributed.destroy_process_group()
