"""The options and the training loop that the examples share."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch

import wavefeed as wf

DEMO = Path(wf.__file__).with_name("demo") / "corpus" / "manifest.jsonl"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def setup(description: str | None, *, has_demo: bool = True) -> tuple[wf.Corpus, int]:
    """The corpus and the number of epochs that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    if has_demo:
        parser.add_argument("manifest", nargs="?", default=DEMO, help="audio and text; by default the demo corpus")
    else:
        parser.add_argument("manifest", help="a corpus as described above")
    parser.add_argument("--rows", type=int, default=8, help="how many of its rows to use")
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    torch.manual_seed(0)
    return wf.open(options.manifest)[: options.rows], options.epochs


def train(
    model: torch.nn.Module, loader: wf.Loader, loss_of: Callable[[wf.Batch], torch.Tensor], *, epochs: int, rate: float
) -> None:
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    model.to(DEVICE).train()
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            loss = loss_of(batch.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")
