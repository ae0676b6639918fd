"""Learn speaker embeddings with a prototypical loss. Each row of the corpus has `audio` and a `speaker`."""

import torch
from common import setup, train

import wavefeed as wf

ROWS = 2  # of each speaker in a batch

corpus, epochs = setup(__doc__, has_demo=False)
task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.Crop(1)])
clips = corpus.filter(min_seconds=1).with_columns(text=None)
loader = wf.Loader(clips, task, batch_rows=64, group_by="speaker", group_rows=ROWS)

layers = [torch.nn.BatchNorm1d(80), torch.nn.Conv1d(80, 64, 5), torch.nn.ReLU(), torch.nn.Conv1d(64, 32, 1)]
model = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten())


def loss_of(batch: wf.Batch) -> torch.Tensor:
    """Each speaker's first clip must be nearest to the mean of that speaker's others."""
    embeddings = model(batch["speech"].mT).unflatten(0, (-1, ROWS))  # speakers, rows, width
    queries, centres = embeddings[:, 0], embeddings[:, 1:].mean(dim=1)
    similarities = torch.cosine_similarity(queries[:, None], centres[None], dim=-1)
    return torch.nn.functional.cross_entropy(10 * similarities, torch.arange(len(queries), device=queries.device))


train(model, loader, loss_of, epochs=epochs, rate=3e-3)
