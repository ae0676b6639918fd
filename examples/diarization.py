"""Learn who speaks when. The corpus is a folder with NAME.rttm beside each recording."""

import numpy as np
import torch
from common import setup, train

import wavefeed as wf

SPEAKERS = 4  # in one chunk, numbered in the order in which they first speak


class Diarize(wf.Task):
    def __init__(self):
        self.audio = wf.AudioInput(features=wf.features.Fbank())

    def example(self, row, rng):
        clip = self.audio.read(row, rng)
        speakers = list(dict.fromkeys(turn["speaker"] for turn in row["segments"]))
        active = np.zeros((clip.length, max(SPEAKERS, len(speakers))), np.float32)
        for turn in row["segments"]:  # its times count from the chunk's start; there are 100 frames a second
            active[round(turn["start"] * 100) : round(turn["end"] * 100), speakers.index(turn["speaker"])] = 1
        return clip, active[:, :SPEAKERS]

    def collate_arrays(self, examples):
        clips, active = zip(*examples, strict=True)
        return {"features": self.audio.collate(clips)[0], "active": wf.pad(active)}


corpus, epochs = setup(__doc__, has_demo=False)
loader = wf.Loader(corpus.chunks(5, random=True, min_seconds=5), Diarize(), batch_rows=4)

layers = [torch.nn.LayerNorm(80), torch.nn.TransformerEncoderLayer(80, 4, 128, batch_first=True)]
model = torch.nn.Sequential(*layers, torch.nn.Linear(80, SPEAKERS))
criterion = torch.nn.BCEWithLogitsLoss()
train(model, loader, lambda batch: criterion(model(batch["features"]), batch["active"]), epochs=epochs, rate=3e-3)
