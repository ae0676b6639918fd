"""The padded batch of a peer that has no collation of its own."""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence


def collate_frames(items: list[tuple[torch.Tensor, str]]) -> dict[str, Any]:
    frames, texts = zip(*items, strict=True)
    lengths = torch.tensor(list(map(len, frames)))
    return {"speech": pad_sequence(list(frames), batch_first=True), "speech_lengths": lengths, "text": list(texts)}
