"""A model small enough to train hundreds of times, and a plain loop as the reference for trainers."""

from itertools import islice

import numpy as np
import torch
from helpers import table_of

import wavefeed as wf

RATE = 0.05


class Points(wf.Task):
    """A row gives as many random points as it lasts seconds."""

    def example(self, row, rng):
        if row["bad"]:
            raise ValueError
        return torch.from_numpy(rng.integers(0, 5, int(row.duration)))

    def collate(self, examples):
        return {"labels": torch.nn.utils.rnn.pad_sequence(examples, batch_first=True, padding_value=-100)}


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Parameter(torch.linspace(-1, 1, 5))

    def forward(self, labels, **ignored):
        logits = self.scores.expand(*labels.shape, 5)
        return {"loss": torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()), "logits": logits}


def points(folder, rows=24, bad=(), **options):
    corpus = table_of(folder / "u", np.random.default_rng(0).integers(1, 9, rows), bad=lambda n: n in bad)
    return wf.Loader(corpus, Points(), **{"batch_seconds": 16, "workers": 0, "on_error": "skip"} | options)


def trained_plainly(loader, epochs, accumulate):
    """Each step descends on the mean over all its targets."""
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        batches = iter(loader)
        while window := list(islice(batches, accumulate)):
            if labels := [batch["labels"].flatten() for batch in window if not batch.filler]:
                model(torch.cat(labels)[None])["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.scores
