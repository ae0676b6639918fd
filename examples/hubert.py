"""Pre-train a small HuBERT. The corpus is fairseq's train.tsv, beside a train.km with 50 labels a second."""

import torch
from common import setup, train
from transformers import HubertConfig, HubertModel

import wavefeed as wf


class Units(wf.Task):
    def example(self, row, rng):
        samples = row.audio(16_000)
        frames = (len(samples) - 400) // 320 + 1  # as the model's convolutions give
        masked = (rng.random(frames // 10 + 1) < 0.5).repeat(10)[:frames]
        return samples, row.array("km")[:frames], masked

    def collate_arrays(self, examples):
        return dict(zip(("samples", "labels", "masked"), map(wf.pad, zip(*examples, strict=True)), strict=True))


def loss_of(batch):
    hidden = model.hubert(batch["samples"], mask_time_indices=batch["masked"]).last_hidden_state
    return torch.nn.functional.cross_entropy(model.head(hidden[batch["masked"]]), batch["labels"][batch["masked"]])


corpus, epochs = setup(__doc__, has_demo=False)
chunks = corpus.chunks(2, random=True, min_seconds=2, frame_rates={"km": 50})

config = HubertConfig(hidden_size=96, num_hidden_layers=2, intermediate_size=192, conv_dim=[64] * 7)
model = torch.nn.ModuleDict({"hubert": HubertModel(config), "head": torch.nn.Linear(96, 500)})
train(model, wf.Loader(chunks, Units(), batch_rows=4), loss_of, epochs=epochs, rate=1e-3)
