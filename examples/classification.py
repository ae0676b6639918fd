"""Classify random one-second chunks. Each row of the corpus has `audio` and a `label`."""

import numpy as np
import torch
from common import setup, train

import wavefeed as wf


class Classify(wf.Task):
    def __init__(self, labels):
        self.labels = labels
        self.audio = wf.AudioInput(features=wf.features.Fbank(), augment=[wf.augment.Loudness((-26, -20))])

    def example(self, row, rng):
        return self.audio.read(row, rng), self.labels.index(row["label"])

    def collate_arrays(self, examples):
        inputs, labels = zip(*examples, strict=True)
        return {"features": self.audio.collate(inputs, time_last=True)[0], "labels": np.array(labels)}


corpus, epochs = setup(__doc__, has_demo=False)
labels = sorted({row["label"] for row in corpus})
chunks = corpus.chunks(1, random=True, min_seconds=1, min_lufs=-50)
loader = wf.Loader(chunks, Classify(labels), batch_rows=8, bucket=False, drop_last=True)

layers = [torch.nn.BatchNorm1d(80), torch.nn.Conv1d(80, 64, 5), torch.nn.ReLU(), torch.nn.Conv1d(64, len(labels), 1)]
model = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten())
criterion = torch.nn.CrossEntropyLoss()
train(model, loader, lambda batch: criterion(model(batch["features"]), batch["labels"]), epochs=epochs, rate=3e-3)
