"""Audio for a neural codec's encoder."""

from typing import Any

import numpy as np

from wavefeed.audio.decoder import Samples
from wavefeed.corpus.row import Row
from wavefeed.errors import whole_number
from wavefeed.tasks.padding import lengths, mask, padded
from wavefeed.tasks.task import Task


class CodecAudio(Task):
    """Batches of `input_values` (rows, 1, samples), `padding_mask` and `len_audio`.

    A clip has ⌈len_audio / hop⌉ codes, whatever lies beside it: keep that many of what the codec gives.

    Args:
        rate: The codec's rate.
        pad_to_multiple_of: The codec's hop, so that the longest clip's last samples get a code too.
    """

    def __init__(self, *, rate: int = 44_100, pad_to_multiple_of: int = 1) -> None:
        self._rate = whole_number("rate", rate, least=1)
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, least=1)

    def example(self, row: Row, rng: np.random.Generator) -> Samples:
        return row.audio(self._rate)

    def collate(self, examples: list[Samples]) -> dict[str, Any]:
        values, counts = padded(examples, 0, multiple=self._multiple), lengths(examples)
        return {
            "input_values": values[:, None],
            "padding_mask": mask(counts, values.shape[1]),
            "len_audio": counts[:, None],
        }
