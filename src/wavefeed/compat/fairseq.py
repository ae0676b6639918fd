"""The speech-to-speech dataset of ArTST and SpeechT5, for fairseq.

The dataset is a `FairseqDataset` if fairseq can be imported. If fairseq is installed but cannot be imported, there is a
warning. To import fairseq 0.12.2 under Python 3.11, change each bare `@dataclass` in fairseq and in Hydra to
`@dataclass(unsafe_hash=True)`.

The matching task is `wavefeed.tasks.SpeechToSpeech`.

| In the original | Here |
| --- | --- |
| A stereo target is interleaved before the mel is computed. | Its channels are averaged. |
| The mel assumes 16 kHz, and other rates raise an error. | Audio is resampled to `sample_rate`, which the mel uses. |
| Target sizes are strings. | They are integers. |
| The budget ignores the target. | `num_tokens` does too, as fairseq expects. The task's budget bounds both sides. |
| A speaker file shaped (1, 512) crashes. | It is read. Any other size is an error. |
| The source's mel is computed but not used. | Only `get_audio` computes it. |
"""

import os
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.audio.resample import resample
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.open import open as open_corpus
from wavefeed.errors import warn
from wavefeed.features.logmel import LogMel
from wavefeed.tables.file_names import TARGET_AUDIO
from wavefeed.tables.row import blame
from wavefeed.tasks.parts.audio_input import standardised
from wavefeed.tasks.parts.padding import lengths, mask, pad
from wavefeed.tasks.speech_to_speech import EPSILON, SPEAKER, SpeechToSpeech

if TYPE_CHECKING:
    _Base = torch.utils.data.Dataset[dict[str, Any]]
else:
    try:
        from fairseq.data import FairseqDataset as _Base
    except Exception as error:
        _Base = torch.utils.data.Dataset
        if not (isinstance(error, ModuleNotFoundError) and error.name == "fairseq"):
            warn(
                f"fairseq is installed but cannot be imported ({type(error).__name__}: {error}), so "
                "SpeechToSpeechDataset is not a FairseqDataset. "
                "For the fix under Python 3.11, see the documentation of wavefeed.compat.fairseq."
            )

__all__ = ["SpeechToSpeechDataset", "load_audio", "logmelfilterbank"]

_log_mel = lru_cache(LogMel)


def logmelfilterbank(
    audio: NDArray[np.floating],
    sampling_rate: int,
    fft_size: int = 1024,
    hop_size: int = 256,
    win_length: int | None = None,
    window: str = "hann",
    num_mels: int = 80,
    fmin: float | None = 80,
    fmax: float | None = 7600,
    eps: float = 1e-10,
) -> NDArray[np.floating]:
    """Return the log-mel features of a waveform, as `wavefeed.features.LogMel` computes them in float32.

    Args:
        audio: The mono samples.
        sampling_rate: The sample rate in Hz.
        fft_size: The FFT size in samples.
        hop_size: The hop between frames, in samples.
        win_length: The window length in samples. The default is `fft_size`.
        window: The window function: `"hann"`, `"hamming"`, `"blackman"` or `"rectangular"`.
        num_mels: The number of mel bins.
        fmin: The lowest frequency in Hz. None means 0.
        fmax: The highest frequency in Hz. None means half the sample rate.
        eps: The minimum value before the logarithm is taken.

    Returns:
        An array shaped (frames, mels), with the same float type as `audio`.
    """
    mel = _log_mel(
        rate=sampling_rate,
        fft_size=fft_size,
        hop=hop_size,
        window_length=win_length,
        window=window,
        n_mels=num_mels,
        low_freq=fmin or 0,
        high_freq=fmax,
        floor=eps,
    )
    return mel(audio).numpy().astype(np.asarray(audio).dtype, copy=False)


def load_audio(manifest_path: str | os.PathLike[str], max_keep: int | None, min_keep: int | None) -> tuple[Any, ...]:
    """Read the columns of a fairseq manifest. A warning counts the rows that are dropped for their length.

    Args:
        manifest_path: The path of the manifest.
        max_keep: The maximum number of samples in a source, or None.
        min_keep: The minimum number of samples in a source, or None.

    Returns:
        A tuple of the root folder, the source names, the row numbers, the number of rows before filtering, the source
            sizes, the target names, the target sizes, and the speaker embeddings' paths.
    """
    return _columns_of(_kept_rows(manifest_path, max_keep, min_keep))


def _columns_of(kept: Corpus) -> tuple[Any, ...]:
    view = kept.view

    def column(name: str) -> Any:
        return kept.column(name).to_pylist()

    return (
        view.tables[0].origin.summary.root,
        column("audio"),
        view.numbers().tolist(),
        view.table_rows,
        column("source_samples"),
        column(TARGET_AUDIO),
        column("target_samples"),
        column(SPEAKER),
    )


def _kept_rows(path: str | os.PathLike[str], max_samples: int | None, min_samples: int | None) -> Corpus:
    corpus = open_corpus(path, format="fairseq-s2s")
    sizes = np.array([row["source_samples"] for row in corpus])
    short = sizes < (min_samples or 0)
    long = sizes > (np.inf if max_samples is None else max_samples)
    if short.any() or long.any():
        message = f"{path}: dropped {short.sum():,} short and {long.sum():,} long rows of {len(corpus):,}."
        warn(message)
    return corpus.select(~(short | long))


class SpeechToSpeechDataset(_Base):
    """A dataset with the items and batches of `wavefeed.tasks.SpeechToSpeech` in its fairseq layout.

    Args:
        manifest_path: The path of the fairseq manifest.
        sample_rate: The sample rate in Hz that audio is resampled to.
        max_keep_sample_size: Drop the rows whose source has more samples than this.
        min_keep_sample_size: Drop the rows whose source has fewer samples than this.
        shuffle: Whether `ordered_indices` shuffles rows of equal length.
        normalize: Scale the source to zero mean and unit variance.
        reduction_factor: The number of frames that the decoder emits per step.
    """

    def __init__(
        self,
        manifest_path: str | os.PathLike[str],
        sample_rate: int,
        max_keep_sample_size: int | None = None,
        min_keep_sample_size: int | None = None,
        shuffle: bool = True,
        normalize: bool = False,
        reduction_factor: int = 1,
    ) -> None:
        self.sample_rate = int(sample_rate)  # fairseq's options give the rate as a float
        self.shuffle = shuffle
        self.normalize = normalize
        self.reduction_factor = reduction_factor
        self._corpus = _kept_rows(manifest_path, max_keep_sample_size, min_keep_sample_size)
        columns = _columns_of(self._corpus)
        self.audio_root, self.audio_names = columns[:2]
        self.wav_sizes, self.tgt_audios, self.tgt_sizes, self.tgt_spkembs = columns[4:]
        self._sizes = np.array(self.wav_sizes, np.int64)
        self._mel = LogMel(rate=self.sample_rate, high_freq=min(7600, self.sample_rate / 2))
        self._task = SpeechToSpeech(features=self._mel, normalize=normalize, reduction_factor=reduction_factor)

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example = self._task.example(self._corpus[index], np.random.default_rng(0))
        return {
            key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for key, value in example.items()
        }

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """Join items into a batch.

        Args:
            samples: The items. An empty list gives an empty dict.
        """
        return self._task.collate(samples) if samples else {}

    def collater_audio(self, audios: list[torch.Tensor], audio_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the padded waveforms, and a mask that is true on the padding.

        Args:
            audios: The waveforms.
            audio_size: The number of samples to pad to.
        """
        waves = pad([audio.numpy() for audio in audios], 0, length=audio_size)
        is_padding = ~mask(lengths(audios), audio_size, bool)
        return torch.from_numpy(waves), torch.from_numpy(is_padding)

    def get_audio(self, index: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the source's waveform and mel, and then the target's. Each mel is computed before normalisation.

        Args:
            index: The item's index.
        """
        row = self._corpus[index]
        rate = self.sample_rate
        with blame(row):
            source = row.audio(rate)
            target = row.clip(TARGET_AUDIO).audio(rate)
            return self.postprocess(source, rate), self._mel(source), self.postprocess(target, rate), self._mel(target)

    def postprocess(self, wav: torch.Tensor | NDArray[np.floating], cur_sample_rate: int) -> torch.Tensor:
        """Return a waveform as mono at the dataset's sample rate, normalised if `normalize` is set.

        Args:
            wav: The waveform, shaped (samples,) or (samples, channels).
            cur_sample_rate: The waveform's sample rate in Hz.
        """
        wave = np.asarray(wav, np.float32)
        if wave.ndim == 2:
            wave = wave.mean(axis=-1)
        wave = resample(wave, cur_sample_rate, self.sample_rate)
        if self.normalize:
            wave = standardised(wave, EPSILON)
        return torch.from_numpy(wave)

    def num_tokens(self, index: int) -> int:
        """Return an item's size for fairseq's `max_tokens`, which is the number of samples in its source.

        Args:
            index: The item's index.
        """
        return int(self._sizes[index])

    def size(self, index: int) -> tuple[int, int]:
        """Return the numbers of samples in an item's source and target, by which fairseq filters.

        Args:
            index: The item's index.
        """
        return int(self._sizes[index]), self.tgt_sizes[index]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of samples in each item's source."""
        return self._sizes

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Whether fairseq may keep its iterator from one epoch to the next."""
        return True

    def ordered_indices(self) -> NDArray[np.intp]:
        """Return the items' indices, longest first.

        With `shuffle`, ties are shuffled by NumPy's global generator, which fairseq seeds. Otherwise the higher index
        comes first.
        """
        ties = np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
        return np.lexsort((ties, self._sizes))[::-1]
