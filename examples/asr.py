"""Train a small CTC recogniser from scratch on filter-bank features and characters."""

import torch
from common import setup, train
from torch import nn

import wavefeed as wf

corpus, epochs = setup(__doc__)
tokenizer = wf.text.CharTokenizer(["<blank>", *sorted({character for row in corpus for character in row["text"]})])
task = wf.tasks.ASR(tokenizer=tokenizer, features=wf.features.Fbank(lfr=(5, 3), dither=1.0))
model = nn.Sequential(nn.LayerNorm(400), nn.Linear(400, 256), nn.GELU(), nn.Linear(256, len(tokenizer)))


def loss_of(batch: wf.Batch) -> torch.Tensor:
    scores = model(batch["speech"]).log_softmax(-1).transpose(0, 1)
    return nn.functional.ctc_loss(scores, batch["text"], batch["speech_lengths"], batch["text_lengths"])


train(model, wf.Loader(corpus, task, batch_seconds=40), loss_of, epochs=epochs, rate=1e-3)
