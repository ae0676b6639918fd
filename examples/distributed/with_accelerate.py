"""Accelerate. Run: torchrun --nproc-per-node 2 with_accelerate.py OUT (or accelerate launch)"""

from contextlib import nullcontext
from itertools import islice

import torch
from accelerate import Accelerator
from recogniser import Recogniser, make_loader, read_options

import wavefeed as wf

options = read_options(__doc__)
accelerator = Accelerator(cpu=not torch.cuda.is_available())  # no gradient_accumulation_steps: the weights divide
model, loader, step = Recogniser(), make_loader(options), 0
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=3e-3))
accelerator.register_for_checkpointing(loader)

if saved := sorted(options.out.glob("step-*/complete")):
    accelerator.load_state(saved[-1].parent, map_location="cpu")
    step = int(saved[-1].parent.name.removeprefix("step-"))

for _ in range(loader.state_dict()["epoch"], options.epochs):
    batches = iter(loader)
    while window := list(islice(batches, options.accumulate)):
        for batch, weight in zip(window, wf.loss_weights(window), strict=True):
            with nullcontext() if batch is window[-1] else accelerator.no_sync(model):
                accelerator.backward(model(**batch.to(accelerator.device))["loss"] * weight)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        folder = accelerator.save_state(options.out / f"step-{step:08}")
        accelerator.wait_for_everyone()
        (folder / "complete").touch()

if accelerator.is_main_process:
    torch.save(accelerator.unwrap_model(model).state_dict(), options.out / "weights.pt")
accelerator.end_training()
