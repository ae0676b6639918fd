"""Preparing whatever a function of a row gives."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from wavefeed.corpus.prepared import FEATURES, Facts, column_for
from wavefeed.corpus.row import Row
from wavefeed.errors import Error
from wavefeed.manifests.json_values import plain
from wavefeed.preparation.fingerprint import fingerprint
from wavefeed.preparation.work.work import Add, Result, Work, stored


class Calling(Work):
    heavy = True  # for all that is known

    def __init__(
        self, function: Callable[[Row], Any], column: str | None, dtype: str | None, version: str | None
    ) -> None:
        self._function, self._column, self._dtype = function, column or FEATURES, dtype
        self._version = fingerprint(function) if version is None else str(version)
        self.settings = {"version": self._version, "column": self._column, "dtype": dtype}

    def __call__(self, row: Row, add: Add) -> Result:
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else nullcontext():
            found = self._function(row)
        if found is None:
            raise Error("the function gave None for it.")
        result = Result({}, [])
        for name, value in found.items() if isinstance(found, Mapping) else [(self._column, found)]:
            if not isinstance(name, str):
                raise Error(f"the function's results must have texts as names, not {name!r}.")
            if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
                value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            column = name if name == "text" and isinstance(value, str) else column_for(name)
            if isinstance(value, np.ndarray) and value.ndim:
                result.values.update(stored(add, column, value, value.shape[-2:][0], self._dtype))
                result.arrays.append(column)
            else:
                result.values[column] = json.loads(json.dumps(value, ensure_ascii=False, default=plain).encode())
        return result

    def facts(self) -> Facts:
        return {"kind": "function", "version": self._version}
