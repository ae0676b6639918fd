"""Remove noise, learning from pairs. Each row of the corpus has the noisy `audio`, and the same recording `clean`."""

import numpy as np
import torch
from common import setup, train

import wavefeed as wf

RATE = 16_000


class Pairs(wf.Task):
    def example(self, row, rng):
        """A chunk's other clips are cut with it, so the two sides align to the sample."""
        gain = np.float32(rng.uniform(0.5, 1))
        return row.audio(RATE) * gain, row.clip("clean").audio(RATE) * gain

    def collate_arrays(self, examples):
        noisy, clean = zip(*examples, strict=True)
        return {"noisy": wf.pad(noisy)[:, None], "clean": wf.pad(clean)[:, None]}


corpus, epochs = setup(__doc__, has_demo=False)
loader = wf.Loader(corpus.chunks(2, random=True), Pairs(), batch_rows=4)

layers = [torch.nn.Conv1d(1, 16, 31, padding="same"), torch.nn.PReLU(), torch.nn.Conv1d(16, 1, 31, padding="same")]
model = torch.nn.Sequential(*layers)
criterion = torch.nn.L1Loss()
train(model, loader, lambda batch: criterion(model(batch["noisy"]), batch["clean"]), epochs=epochs, rate=3e-3)
