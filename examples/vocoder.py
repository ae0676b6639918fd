"""Turn HiFi-GAN's mel frames back into samples, learning from random chunks."""

import torch
from common import setup, train

import wavefeed as wf

MEL = wf.features.front_end("hifigan")  # or "bigvgan"
HOP = 256
SAMPLES = 32 * HOP


class Vocode(wf.Task):
    def example(self, row, rng):
        """Frame i is centred on the i-th hop of the samples."""
        samples = wf.pad([row.audio(MEL.rate)[:SAMPLES]], length=SAMPLES)[0]
        return MEL(samples).numpy().T, samples

    def collate_arrays(self, examples):
        mels, samples = zip(*examples, strict=True)
        return {"mel": wf.pad(mels), "samples": wf.pad(samples)}


def loss_of(batch: wf.Batch) -> torch.Tensor:
    window = torch.hann_window(1024, device=batch["mel"].device)
    pair = torch.cat([model(batch["mel"])[:, 0], batch["samples"]])
    made, real = pair.stft(1024, HOP, window=window, return_complex=True).abs().clamp(min=1e-3).log().chunk(2)
    return (made - real).abs().mean()


corpus, epochs = setup(__doc__)
loader = wf.Loader(corpus.chunks(SAMPLES / MEL.rate, random=True), Vocode(), batch_rows=16)
layers = [torch.nn.Conv1d(80, 64, 3, padding="same"), torch.nn.Tanh(), torch.nn.ConvTranspose1d(64, 1, HOP, HOP)]
model = torch.nn.Sequential(*layers)
train(model, loader, loss_of, epochs=epochs, rate=3e-3)
