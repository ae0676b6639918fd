"""Audio for a neural codec's encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation
from wavefeed.errors import whole_number
from wavefeed.tables.row import Row
from wavefeed.tasks.parts.audio_input import AudioInput, ClipInput
from wavefeed.tasks.parts.padding import mask
from wavefeed.tasks.task import Task


class CodecAudio(Task):
    """Batches of `input_values` (rows, channels, samples), `padding_mask` and `len_audio`.

    A clip has ⌈len_audio / hop⌉ codes, whatever lies beside it: keep that many of what the codec gives.

    Args:
        rate: The codec's rate.
        pad_to_multiple_of: The codec's hop, so that the longest clip's last samples get a code too.
        augment: As for `ASR`, without SpecAugment.
        channel, channels: As for `wavefeed.AudioInput`. Without `channel="all"`, a batch has one channel.
    """

    def __init__(
        self,
        *,
        rate: int = 44_100,
        pad_to_multiple_of: int = 1,
        augment: Sequence[Augmentation] = (),
        channel: Channel = None,
        channels: int | None = None,
    ) -> None:
        self._speech = AudioInput(rate=rate, augment=augment, samples_only=True, channel=channel, channels=channels)
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, least=1)

    def example(self, row: Row, rng: np.random.Generator) -> Samples:
        samples: Samples = self._speech.read(row, rng).values
        return samples

    def collate_arrays(self, examples: list[Samples]) -> dict[str, Any]:
        inputs = [ClipInput(samples, samples.shape[-1]) for samples in examples]
        values, counts = self._speech.collate(inputs, multiple=self._multiple)
        return {
            "input_values": values if values.ndim == 3 else values[:, None],
            "padding_mask": mask(counts, values.shape[-1], np.int8),
            "len_audio": counts[:, None],
        }
