"""Separate two voices that are mixed on the fly. Each row of the corpus has `audio` and a `speaker`."""

import numpy as np
import torch
from common import setup, train

import wavefeed as wf


class Mixtures(wf.Task):
    def __init__(self):
        self.audio = wf.AudioInput(rate=8000, augment=[wf.augment.Crop(1), wf.augment.Loudness((-33, -25))])

    def example(self, row, rng):
        return self.audio.read(row, rng)

    def collate_arrays(self, examples):
        """The rows of a batch have different speakers, so each is mixed with its neighbour."""
        voices, _ = self.audio.collate(examples)
        sources = np.stack([voices, np.roll(voices, 1, axis=0)], axis=1)
        return {"mixture": sources.sum(axis=1, keepdims=True), "sources": sources}


corpus, epochs = setup(__doc__, has_demo=False)
loader = wf.Loader(corpus, Mixtures(), batch_rows=2, group_by="speaker", drop_last=True)
layers = [torch.nn.Conv1d(1, 16, 31, padding="same"), torch.nn.PReLU(), torch.nn.Conv1d(16, 2, 31, padding="same")]
model = torch.nn.Sequential(*layers)


def loss_of(batch: wf.Batch) -> torch.Tensor:
    """The voices may come out in either order."""
    voices = model(batch["mixture"])
    errors = [(voices - sources).abs().mean(dim=(1, 2)) for sources in (batch["sources"], batch["sources"].flip(1))]
    return torch.minimum(*errors).mean()


train(model, loader, loss_of, epochs=epochs, rate=3e-3)
