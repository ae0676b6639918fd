"""Preparing features."""

from wavefeed.audio.load import Channel
from wavefeed.export.standalone import Store
from wavefeed.features.base import Features
from wavefeed.features.extractor import extractor_for
from wavefeed.preparation.work.work import Result, Work, channel_setting, for_each_channel, stored
from wavefeed.randomness import drawn_below, row_generator
from wavefeed.tables.field import Facts
from wavefeed.tables.prepared import FEATURES
from wavefeed.tables.row import Row


class Extraction(Work):
    """The work of `prepare` with one of `wavefeed.features`."""

    def __init__(self, features: Features, column: str | None, dtype: str | None, channel: Channel) -> None:
        self._extractor = extractor_for(features)
        self._column = column or FEATURES
        self._dtype = dtype or "float32"
        self._channel = channel
        self.settings = {**(self._extractor.settings or {}), "column": self._column, "dtype": self._dtype}
        self.settings |= channel_setting(channel)

    def __call__(self, row: Row, store: Store) -> Result:
        samples = row.audio(self._extractor.rate, channel=self._channel)
        # Only a result that is drawn may depend on the id. Any other also serves a row that has been renamed.
        rng = row_generator(0, 0, drawn_below(2**63, row.id)) if self.settings.get("dither") else None
        frames = for_each_channel(lambda channel: self._extractor.frames(channel, rng)[0], samples)
        length = min(frames.shape[-2], self._extractor.most_frames(samples.shape[-1]))
        return Result(stored(store, self._column, frames, length, self._dtype), [self._column])

    def facts(self) -> Facts:
        extractor = self._extractor
        facts = {"kind": "features", "rate": extractor.rate, "bins": extractor.bins, "settings": extractor.settings}
        return facts | channel_setting(self._channel)
