"""The speech-to-speech dataset of ArTST and SpeechT5, for fairseq."""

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
                "The manual's page on migrating has the fix for Python 3.11."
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
    """`features.LogMel` as a (frames, mels) array of the input's float type."""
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
    """A manifest's columns, for the rows whose source has from `min_keep` to `max_keep` samples.

    They are: the root; source names and row numbers; the count of all rows; source sizes; target names and sizes;
    speakers.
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


def _kept_rows(path: str | os.PathLike[str], most: int | None, least: int | None) -> Corpus:
    corpus = open_corpus(path, format="fairseq-s2s")
    sizes = np.array([row["source_samples"] for row in corpus])
    short = sizes < (least or 0)
    long = sizes > (np.inf if most is None else most)
    if short.any() or long.any():
        message = f"{path}: left out {short.sum():,} short and {long.sum():,} long rows of {len(corpus):,}."
        warn(message)
    return corpus.select(~(short | long))


class SpeechToSpeechDataset(_Base):
    """Items and batches of `tasks.SpeechToSpeech` in its fairseq layout."""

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
        """The batch of these items."""
        return self._task.collate(samples) if samples else {}

    def collater_audio(self, audios: list[torch.Tensor], audio_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The waves padded to `audio_size`, and a mask that is true on the padding."""
        waves = pad([audio.numpy() for audio in audios], 0, length=audio_size)
        is_padding = ~mask(lengths(audios), audio_size, bool)
        return torch.from_numpy(waves), torch.from_numpy(is_padding)

    def get_audio(self, index: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The source's wave and mel, and the target's. Each mel is of the wave before it is normalised."""
        row = self._corpus[index]
        rate = self.sample_rate
        with blame(row):
            source = row.audio(rate)
            target = row.clip(TARGET_AUDIO).audio(rate)
            return self.postprocess(source, rate), self._mel(source), self.postprocess(target, rate), self._mel(target)

    def postprocess(self, wav: torch.Tensor | NDArray[np.floating], cur_sample_rate: int) -> torch.Tensor:
        """A wave shaped (samples,) or (samples, channels) as mono at the dataset's rate, normalised if that is on."""
        wave = np.asarray(wav, np.float32)
        if wave.ndim == 2:
            wave = wave.mean(axis=-1)
        wave = resample(wave, cur_sample_rate, self.sample_rate)
        if self.normalize:
            wave = standardised(wave, EPSILON)
        return torch.from_numpy(wave)

    def num_tokens(self, index: int) -> int:
        """What an item counts for in fairseq's `max_tokens`: its source's samples."""
        return int(self._sizes[index])

    def size(self, index: int) -> tuple[int, int]:
        """The sizes of an item's source and target, by which fairseq filters."""
        return int(self._sizes[index]), self.tgt_sizes[index]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The samples of each item's source."""
        return self._sizes

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Whether fairseq may keep its iterator from one epoch to the next."""
        return True

    def ordered_indices(self) -> NDArray[np.intp]:
        """The rows' indices, longest first.

        Ties are shuffled by NumPy's global generator, which fairseq seeds, or go by falling index.
        """
        ties = np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
        return np.lexsort((ties, self._sizes))[::-1]
