"""Preparing features."""

from wavefeed.corpus.prepared import FEATURES, Facts
from wavefeed.corpus.row import Row
from wavefeed.features.base import Features
from wavefeed.preparation.work.work import Add, Result, Work, stored
from wavefeed.randomness import drawn_below, row_generator


class Extracting(Work):
    def __init__(self, features: Features, column: str | None, dtype: str | None) -> None:
        self._features, self._column, self._dtype = features, column or FEATURES, dtype or "float32"
        self.settings = features._settings | {"column": self._column, "dtype": self._dtype}

    def __call__(self, row: Row, add: Add) -> Result:
        features = self._features
        samples = row.audio(features.rate)
        rng = row_generator(0, 0, drawn_below(2**63, row.id)) if self.settings.get("dither") else None
        frames = features._frames(samples, rng)
        return Result(
            stored(add, self._column, frames, features.frame_count(len(samples)), self._dtype), [self._column]
        )

    def facts(self) -> Facts:
        features = self._features
        return {"kind": "features", "rate": features.rate, "bins": features._bins, "settings": features._settings}
