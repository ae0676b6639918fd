"""Audio for a neural codec's encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.row import Row
from wavefeed.errors import whole_number
from wavefeed.tasks.parts.audio_input import AudioInput
from wavefeed.tasks.parts.padding import lengths, mask, pad
from wavefeed.tasks.task import Task


class CodecAudio(Task):
    """Batches of `input_values` (rows, 1, samples), `padding_mask` and `len_audio`.

    A clip has ⌈len_audio / hop⌉ codes, whatever lies beside it: keep that many of what the codec gives.

    Args:
        rate: The codec's rate.
        pad_to_multiple_of: The codec's hop, so that the longest clip's last samples get a code too.
        augment: As for `ASR`, without SpecAugment.
    """

    def __init__(
        self, *, rate: int = 44_100, pad_to_multiple_of: int = 1, augment: Sequence[Augmentation] = ()
    ) -> None:
        self._speech = AudioInput(rate=rate, augment=augment, samples_only=True)
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, least=1)

    def example(self, row: Row, rng: np.random.Generator) -> Samples:
        samples: Samples = self._speech.read(row, rng).values
        return samples

    def collate_arrays(self, examples: list[Samples]) -> dict[str, Any]:
        values = pad(examples, multiple=self._multiple)
        counts = lengths(examples)
        return {
            "input_values": values[:, None],
            "padding_mask": mask(counts, values.shape[1]),
            "len_audio": counts[:, None],
        }
