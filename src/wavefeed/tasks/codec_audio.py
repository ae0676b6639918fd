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
    """A task that gives waveforms to a neural codec that you run or train yourself.

    **Rows** need only audio. A clip has ⌈`len_audio` / hop⌉ codes, whatever else is in its batch, so keep that many of
    the codes that the codec returns. To store codes for `CodecTTS` or `CodecLM`, use `wavefeed.prepare`.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_values` | (B, 1, samples); with `channel="all"`, (B, channels, samples) | float32 | 0 |
    | `padding_mask` | (B, samples), 1 on real samples | int8 | 0 |
    | `len_audio` | (B, 1), in samples | int64 | |

    - **Cost:** the duration in seconds. There is no cost in tokens.
    - **Limits:** none.
    - **`num_targets`:** the rows.
    - **Augmentations:** all sample augmentations, and `Crop`. No `SpecAugment`.
    - **Stored features** are not used.

    Args:
        rate: The codec's sample rate in Hz.
        pad_to_multiple_of: Round the padded length up to a multiple of this many samples. Pass the codec's hop, so that
            the last samples of the longest clip also get a code.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        channel: The channel to read, counted from 0, or `"all"`. The default is the row's `channel`, or else the
            average of all channels.
        channels: The number of channels that each clip must have, with `channel="all"`. A mono clip is repeated to this
            number.

    Examples:
        >>> task = wf.tasks.CodecAudio(rate=24_000, pad_to_multiple_of=320, augment=[wf.augment.Crop(1.0)])
        >>> batch = next(iter(wf.Loader(wf.open("demo/test.jsonl"), task, batch_rows=3, workers=0)))
        >>> batch["input_values"].shape
        torch.Size([3, 1, 24000])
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
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, minimum=1)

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
