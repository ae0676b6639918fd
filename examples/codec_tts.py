"""Encode audio with a small untrained DAC, then train a small decoder to speak its codes."""

import math

import torch
from common import DEVICE, setup, train
from torch import nn
from transformers import DacConfig, DacModel

import wavefeed as wf

RATE, HOP, CODEBOOKS, EOS, BOS, WIDTH = 16_000, 320, 4, 64, 65, 96

corpus, epochs = setup(__doc__)
config = DacConfig(
    encoder_hidden_size=8,
    decoder_hidden_size=32,
    downsampling_ratios=[2, 4, 5, 8],
    n_codebooks=CODEBOOKS,
    codebook_size=EOS,
)
codec, encoded = DacModel(config).requires_grad_(False).eval().to(DEVICE), []
for batch in wf.Loader(corpus, wf.tasks.CodecAudio(rate=RATE, pad_to_multiple_of=HOP), batch_seconds=30, device=DEVICE):
    codes = codec.encode(batch["input_values"]).audio_codes.cpu()
    for key, clip, samples in zip(batch.ids, codes, batch["len_audio"], strict=True):
        encoded.append({"id": key, "codes": clip[:, : math.ceil(samples / HOP)]})

corpus = corpus.join(encoded).with_columns(caption=lambda row: row.get("caption", "a calm voice"))
tokenizer = wf.text.CharTokenizer(sorted({character for row in corpus for character in row["text"] + row["caption"]}))
task = wf.tasks.CodecTTS(tokenizer, codebooks=CODEBOOKS, eos_id=EOS, bos_id=BOS, frame_rate=RATE / HOP)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.text, self.codes = nn.Embedding(len(tokenizer), WIDTH), nn.Embedding(CODEBOOKS * (BOS + 1), WIDTH)
        self.layer = nn.TransformerDecoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
        self.heads = nn.Linear(WIDTH, CODEBOOKS * (BOS + 1))

    def forward(self, batch: wf.Batch) -> torch.Tensor:
        labels = batch["labels"]
        previous = nn.functional.pad(labels[:, :-1], (0, 0, 1, 0), value=BOS).clamp(min=0)
        heard = self.codes(previous + (BOS + 1) * torch.arange(CODEBOOKS, device=DEVICE)).sum(2)
        texts = self.text(torch.cat([batch["input_ids"], batch["prompt_input_ids"]], 1))
        padding = torch.cat([batch["attention_mask"], batch["prompt_attention_mask"]], 1) == 0
        causal = nn.Transformer.generate_square_subsequent_mask(labels.shape[1], device=DEVICE)
        scores = self.heads(self.layer(heard, texts, tgt_mask=causal, memory_key_padding_mask=padding))
        return nn.functional.cross_entropy(
            scores.reshape(-1, BOS + 1), labels.masked_fill(labels == BOS, -100).flatten()
        )


model = Decoder()
train(model, wf.Loader(corpus, task, batch_seconds=30), model, epochs=epochs, rate=3e-3)
