"""The options, data and small model that these examples share."""

import argparse
from pathlib import Path

import torch
from torch import nn

import wavefeed as wf

DEMO = Path(wf.__file__).with_name("demo") / "corpus" / "manifest.jsonl"
TOKENIZER = wf.text.CharTokenizer(["<blank>", "<unk>", *"abcdefghijklmnopqrstuvwxyz '"])
TASK = wf.tasks.ASR(tokenizer=TOKENIZER, features=wf.features.Fbank(n_mels=40, dither=1.0))


def read_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="for checkpoints and weights; a run resumes from what it finds there")
    parser.add_argument("--manifest", type=Path, default=DEMO, help="audio and text; by default the demo corpus")
    parser.add_argument("--batch-seconds", type=float, default=20)
    parser.add_argument("--accumulate", type=int, default=2, help="batches in one optimiser step")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    options.out, options.manifest = options.out.absolute(), options.manifest.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def open_corpus(options: argparse.Namespace) -> wf.Corpus:
    return wf.open(options.manifest).with_columns(text=lambda row: row["text"].lower())


def make_loader(options: argparse.Namespace, *, shuffle: bool = True) -> wf.Loader:
    corpus = open_corpus(options)
    return wf.Loader(corpus, TASK, batch_seconds=options.batch_seconds, shuffle=shuffle, workers=options.workers)


class Recogniser(nn.Module):
    """Its loss is a mean over the batch's characters, which `batch.num_targets` counts."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.LayerNorm(40), nn.Linear(40, 64), nn.GELU(), nn.Linear(64, len(TOKENIZER)))

    def forward(
        self, speech: torch.Tensor, speech_lengths: torch.Tensor, text: torch.Tensor, text_lengths: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        scores = self.layers(speech).log_softmax(-1)
        loss = nn.functional.ctc_loss(scores.transpose(0, 1), text, speech_lengths, text_lengths, reduction="sum")
        return {"loss": loss / text_lengths.sum(), "best": scores.argmax(-1)}
