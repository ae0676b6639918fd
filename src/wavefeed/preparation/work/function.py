"""Preparing the results of a function of a row."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from wavefeed.errors import Error
from wavefeed.export.standalone import Store
from wavefeed.fingerprints.fingerprint import Fingerprint, fingerprint
from wavefeed.manifests.json_values import json_default
from wavefeed.preparation.work.work import RowResult, Work, stored
from wavefeed.tables.cut import time_axis
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import FEATURES, column_for
from wavefeed.tables.row import Row


class RowFunction(Work):
    """The work of `prepare` with a user's function, or with a class whose instances are callable."""

    heavy = True  # a user's function may load a model

    def __init__(
        self,
        function: Callable[..., Any],
        column: str | None,
        dtype: str | None,
        version: str | None,
        also_hashed: object = None,
    ) -> None:
        self._given = function
        self._function = function
        self._column = column or FEATURES
        self._dtype = dtype
        hashed = function if also_hashed is None else (function, also_hashed)
        found = fingerprint(hashed) if version is None else Fingerprint(str(version), None)
        self._version = found.hex_digest
        self.reads_other_files = version is None
        self.unhashable = found.unhashable
        self.settings = {"version": self._version, "column": self._column, "dtype": dtype}

    def start(self, device: str) -> None:
        given = self._given
        if isinstance(given.func if isinstance(given, partial) else given, type):
            self._function = given(device)

    def __call__(self, row: Row, store: Store) -> RowResult:
        return self.result(self._called(row), store)

    def _called(self, argument: object) -> Any:
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else nullcontext():
            return self._function(argument)

    def result(self, output: Any, store: Store) -> RowResult:
        if output is None:
            raise Error("the function returned None for this row. Return a value, or filter the row out.")
        by_name = output if isinstance(output, Mapping) else {self._column: output}
        result = RowResult({}, [])
        for name, given in by_name.items():
            if not isinstance(name, str):
                raise Error(f"the keys of the function's result must be strings, not {name!r}.")
            value = without_tensor(given)
            column = name if name == "text" and isinstance(value, str) else column_for(name)
            if isinstance(value, np.ndarray) and value.ndim:
                frames = value.shape[time_axis(column, value.shape, value.dtype)]
                result.values.update(stored(store, column, value, frames, self._dtype))
                result.arrays.append(column)
            else:
                result.values[column] = json.loads(json.dumps(value, ensure_ascii=False, default=json_default).encode())
        return result

    def facts(self) -> PreparedFacts:
        return {"kind": "function", "version": self._version}


def without_tensor(value: Any) -> Any:
    torch = sys.modules.get("torch")  # the function may only now have imported it
    if not (torch and isinstance(value, torch.Tensor)):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
