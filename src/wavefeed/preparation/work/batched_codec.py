"""A codec's codes for several clips at once, where each clip gets the codes that it would get alone."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.corpus.corpus import Corpus
from wavefeed.export.standalone import Store
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.preparation.work.model import CodecWork
from wavefeed.preparation.work.work import BatchWork, RowResult
from wavefeed.problems import Problem
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.row import Row
from wavefeed.tables.sizes import sizes_of_files
from wavefeed.tasks.parts.processors.trials import trial_clip

_MIN_FRAMES = 10  # a clip below this is shorter than the padding that some codecs mirror at its start
_TRIAL_FRAMES = (31.5, 20.0, 12.3)


class BatchedCodec(BatchWork):
    """Work that runs a codec in batches.

    A causal codec's frames do not depend on the padding after them. A trial in each worker must confirm that.
    """

    heavy = True

    def __init__(self, codec: CodecWork, budget: Budget) -> None:
        self._codec = codec
        self._pads_safely = False
        self.budget = budget
        self.settings = codec.settings

    def start(self, device: str) -> None:
        codec = self._codec
        codec.start(device)
        if codec.is_causal:
            clips = [trial_clip(int(frames * codec.hop), seed) for seed, frames in enumerate(_TRIAL_FRAMES)]
            pairs = zip(codec.codes_of(clips), clips, strict=True)
            self._pads_safely = all(np.array_equal(codes, codec.codes_of([clip])[0]) for codes, clip in pairs)
        if not self._pads_safely:
            logging.getLogger("wavefeed").warning("Padding changes this codec's codes, so each clip is encoded alone.")

    def costs(self, corpus: Corpus) -> tuple[RowCosts, dict[int, Problem]]:
        source = self._codec.source
        if source.clip is None:
            return RowCosts(np.nan_to_num(corpus.view.readable_durations()), None), {}
        return RowCosts(sizes_of_files(corpus.view, self._clips, _seconds, ["prepared", source.clip]), None), {}

    def _clips(self, row: Row) -> Any:
        try:
            return self._codec.source.clip_of(row)
        except Exception:  # the work meets the same error, and lists the row
            return None

    def example(self, row: Row) -> Samples | None:
        return self._codec.source.samples(row, self._codec.rate)

    def collate(self, examples: list[Any]) -> Any:
        return examples

    def run(self, collated: list[Samples | None], rows: list[Row]) -> Sequence[NDArray[Any] | None]:
        codec = self._codec
        clips = [channel for samples in collated if samples is not None for channel in np.atleast_2d(samples)]
        together = [self._pads_safely and len(clip) >= _MIN_FRAMES * codec.hop for clip in clips]
        batched = iter(codec.codes_of([clip for clip, joins in zip(clips, together, strict=True) if joins]))
        codes = (
            next(batched) if joins else codec.codes_of([clip])[0] for clip, joins in zip(clips, together, strict=True)
        )
        return [
            None if samples is None else next(codes) if samples.ndim == 1 else np.stack([next(codes) for _ in samples])
            for samples in collated
        ]

    def result(self, output: Any, store: Store) -> RowResult:
        return self._codec.result(output, store)

    def facts(self) -> PreparedFacts:
        return self._codec.facts()


def _seconds(clip: Any) -> float:
    try:
        return float(clip.duration) if clip else 0
    except Exception:  # the work meets the same error, and lists the row
        return 0
