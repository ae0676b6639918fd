"""`counts` and `balance` for a column in which each row has a list of labels."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed import exact
from wavefeed.errors import SettingError, real_number
from wavefeed.index.values import JSON
from wavefeed.problems import Problem
from wavefeed.tables.column import Numbers
from wavefeed.tables.view import View

_SIMILAR_FACTOR = 1.05  # rows whose weights differ by less than this factor make one source


class LabelLists(NamedTuple):
    """The distinct lists of labels in a column, and which labels each list has."""

    of_rows: Numbers
    """The index of each row's list."""
    lists: list[list[Any]]
    labels: list[Any]
    pairs: Numbers
    """The index of a list and the index of one of its labels, for every such pair. Shaped (2, pairs)."""

    @classmethod
    def of(cls, view: View, name: str) -> "LabelLists | None":
        """Return the lists of a column, or None unless it holds lists of texts or numbers."""
        column = view.column_named(name)
        if not len(view) or view.values(column).type != JSON:
            return None
        codes, texts = view.codes(column)
        values = [json.loads(text or "null") for text in texts.to_pylist()]
        lists = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
        is_nested = any(isinstance(label, list | dict) for labels in lists for label in labels)
        if is_nested or not any(isinstance(value, list) for value in values):
            return None
        indexes: dict[Any, int] = {}
        pairs = [
            (number, indexes.setdefault(label, len(indexes)))
            for number, list_labels in enumerate(lists)
            for label in dict.fromkeys(list_labels)
        ]
        return cls(codes, lists, list(indexes), np.array(pairs, np.int64).reshape(-1, 2).T)

    def totals(self, amounts: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return, for each label, the number of its rows or the sum of their `amounts`."""
        by_list = np.bincount(self.of_rows, amounts)
        return np.bincount(self.pairs[1], by_list[self.pairs[0]], len(self.labels))

    def sources(
        self, view: View, name: str, weights: Any, by: str, temperature: float | None
    ) -> tuple[Numbers, list[str], list[float]]:
        """Return each row's source, and the sources' names and weights.

        Each label divides its weight among its rows, and a row gets the sum from all its labels.
        """
        if by == "tokens":
            raise SettingError(f"{name!r} holds lists, which are balanced by='rows' or by='seconds'.")
        if not all(self.lists):
            location = view.place(int((self.of_rows == list(map(len, self.lists)).index(0)).argmax()))
            raise Problem(location, f"it has no {name!r}. Give it one, or filter it out.").as_error()
        amounts = exact.microseconds(view.durations()) / 1e6 if by == "seconds" else np.ones(len(view))
        totals = np.maximum(self.totals(amounts), 1e-6)
        label_weights = self._label_weights(weights, totals, temperature)
        by_list = np.bincount(self.pairs[0], (label_weights / totals)[self.pairs[1]])
        steps = np.cumprod(np.full(2000, _SIMILAR_FACTOR)) * by_list[by_list > 0].min(initial=1)
        _, firsts, source_of = np.unique(
            steps.searchsorted(by_list) + (by_list > 0), return_index=True, return_inverse=True
        )
        others = np.bincount(source_of) - 1
        names = [
            "+".join(map(str, self.lists[first])) + (f" and {count:,} more" if count else "")
            for first, count in zip(firsts.tolist(), others.tolist(), strict=True)
        ]
        sources = source_of[self.of_rows]
        return sources, names, np.bincount(sources, amounts * by_list[self.of_rows]).tolist()

    def _label_weights(self, weights: Any, totals: NDArray[Any], temperature: float | None) -> NDArray[Any]:
        label_weights = totals.tolist() if temperature is not None else [1.0] * len(totals)
        if weights is not None:
            given = {str(label): weight for label, weight in weights.items()} if isinstance(weights, Mapping) else {}
            if missing := [label for label in self.labels if str(label) not in given]:
                raise SettingError(f"weights must be a dict with a weight for each label, but lacks {missing[0]!r}.")
            label_weights = [real_number("a weight", given[str(label)], minimum=0) for label in self.labels]
        exponent = 1 / real_number("temperature", 1 if temperature is None else temperature, above=0)
        return np.array(
            [
                label_weight and exact.power(label_weight / max(label_weights), exponent)
                for label_weight in label_weights
            ]
        )
