"""Audio for a neural codec's encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import whole_number
from wavefeed.plan.budget import LazyCosts
from wavefeed.tasks.parts.audio_input import Speech, SpeechTask
from wavefeed.tasks.parts.padding import lengths, mask, padded


class CodecAudio(SpeechTask):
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
        self._speech = Speech(None, rate, augment, samples_only=True)
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, least=1)

    def example(self, row: Row, rng: np.random.Generator) -> Samples:
        with blame(row):
            return self._speech.samples(row, rng)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The durations."""
        return lambda: self._speech.cost(corpus.durations), None

    def _collated(self, examples: list[Samples]) -> dict[str, Any]:
        values, counts = padded(examples, 0, multiple=self._multiple), lengths(examples)
        return {
            "input_values": values[:, None],
            "padding_mask": mask(counts, values.shape[1]),
            "len_audio": counts[:, None],
        }
