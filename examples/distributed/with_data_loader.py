"""A plain DataLoader, with `Plan` as its batch sampler. Run: torchrun --nproc-per-node 2 with_data_loader.py OUT"""

import numpy as np
import torch
from recogniser import TASK, Recogniser, open_corpus, read_options
from torch import distributed
from torch.utils.data import DataLoader

import wavefeed as wf


def collate(rows: list[wf.Row]) -> dict[str, torch.Tensor]:
    return TASK.collate([TASK.example(row, np.random.default_rng()) for row in rows])


if __name__ == "__main__":
    options = read_options(__doc__)
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Recogniser())
    optimizer, corpus = torch.optim.AdamW(model.parameters(), lr=3e-3), open_corpus(options)
    plan = wf.Plan(corpus, batch_seconds=options.batch_seconds)
    loader = DataLoader(corpus, batch_sampler=plan, collate_fn=collate, num_workers=options.workers or 0)

    for epoch in range(options.epochs):
        plan.set_epoch(epoch)
        for step, values in enumerate(loader):
            batch = wf.Batch(values)
            batch.num_targets = 0 if plan.is_filler(step) else int(batch["text_lengths"].sum())
            (model(**batch)["loss"] * wf.loss_weights([batch])[0]).backward()
            optimizer.step()
            optimizer.zero_grad()

    if distributed.get_rank() == 0:
        torch.save(model.module.state_dict(), options.out / "weights.pt")
    distributed.destroy_process_group()
