"""Preparing features."""

from wavefeed.export.standalone import Store
from wavefeed.features.base import Features
from wavefeed.features.extractor import extractor_for
from wavefeed.preparation.work.source import AudioChoice, no_array
from wavefeed.preparation.work.work import RowResult, Work, for_each_channel, stored
from wavefeed.randomness import random_below, row_generator
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import FEATURES
from wavefeed.tables.row import Row


class Extraction(Work):
    """The work of `prepare` with one of `wavefeed.features`."""

    def __init__(self, features: Features, column: str | None, dtype: str | None, source: AudioChoice) -> None:
        self._extractor = extractor_for(features)
        self._column = column or source.column(FEATURES)
        self._dtype = dtype or "float32"
        self._source = source
        self.settings = {**(self._extractor.settings or {}), "column": self._column, "dtype": self._dtype}
        self.settings |= source.settings

    def __call__(self, row: Row, store: Store) -> RowResult:
        samples = self._source.samples(row, self._extractor.rate)
        if samples is None:
            return no_array(self._column)
        # Only a random result may depend on the id. Any other result can be reused for a renamed row.
        rng = row_generator(0, 0, random_below(2**63, row.id)) if self.settings.get("dither") else None
        frames = for_each_channel(lambda channel: self._extractor.frames(channel, rng)[0], samples)
        length = min(frames.shape[-2], self._extractor.most_frames(samples.shape[-1]))
        return RowResult(stored(store, self._column, frames, length, self._dtype), [self._column])

    def facts(self) -> PreparedFacts:
        extractor = self._extractor
        facts = {"kind": "features", "rate": extractor.rate, "bins": extractor.bins, "settings": extractor.settings}
        return facts | self._source.settings
