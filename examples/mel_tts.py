"""Predict F5-TTS's mel frames from text. The batch has what F5's own has: frames, text, and the lengths of both."""

import torch
from common import setup, train
from torch import nn

import wavefeed as wf

corpus, epochs = setup(__doc__)
tokenizer = wf.text.CharTokenizer(sorted({character for row in corpus for character in row.text()}))
task = wf.tasks.ASR(tokenizer=tokenizer, features=wf.features.front_end("f5"))  # or "hifigan" for Matcha
loader = wf.Loader(corpus.filter(min_seconds=0.3, max_seconds=30), task, batch_seconds=20)

model = nn.ModuleDict({"embed": nn.Embedding(len(tokenizer), 64), "mel": nn.Conv1d(64, 100, 9, padding="same")})


def loss_of(batch: wf.Batch) -> torch.Tensor:
    mel, frames = batch["speech"], batch["speech_lengths"][:, None]
    places = torch.arange(mel.shape[1], device=mel.device)
    evenly_spread = places.minimum(frames - 1) * batch["text_lengths"][:, None] // frames
    characters = model["embed"](batch["text"].gather(1, evenly_spread))
    predicted = model["mel"](characters.mT).mT
    return (predicted - mel)[places < frames].abs().mean()


train(model, loader, loss_of, epochs=epochs, rate=1e-2)
