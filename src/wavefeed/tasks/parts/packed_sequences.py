"""Several rows in one sequence, in the form that Hugging Face's models and variable-length attention take."""

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from wavefeed.errors import SettingError, whole_number
from wavefeed.tasks.parts.limit import check_length
from wavefeed.tasks.parts.padding import padded_columns
from wavefeed.text.marks import IGNORED

_FIRST_SAFE_TRANSFORMERS = (4, 53)


def checked_lengths(pack: int | None, max_tokens: int | None, *, generate: bool) -> tuple[int | None, int | None]:
    """Return a task's `pack_tokens`, and the maximum number of tokens in a row."""
    limit = None if max_tokens is None else whole_number("max_tokens", max_tokens, minimum=1)
    if pack is None:
        return None, limit
    if generate:
        raise SettingError("pack= cannot be used with generate=True. Remove pack= for generation.")
    _check_transformers_version()
    pack = whole_number("pack", pack, minimum=1)
    return pack, min(pack, limit or pack)


def _check_transformers_version() -> None:
    """Raise an error for versions of transformers in which only FlashAttention keeps packed rows separate."""
    version = getattr(sys.modules.get("transformers"), "__version__", None)
    if version and tuple(map(int, version.split(".")[:2])) < _FIRST_SAFE_TRANSFORMERS:
        raise SettingError(
            f"pack= needs transformers 4.53 or later. Under {version}, each packed row attends to those before it. "
            "Upgrade transformers, or remove pack=."
        )


def packed_columns(
    examples: Sequence[Mapping[str, Any]], padding: Mapping[str, float], max_tokens: int
) -> dict[str, Any]:
    """Pack the examples, in order, into sequences of at most `max_tokens` tokens. Padding is a separate segment."""
    groups: list[list[Mapping[str, Any]]] = []
    room = 0
    for index, example in enumerate(examples):
        length = len(example["input_ids"])
        check_length(length, max_tokens)
        if length > room:
            groups.append([])
            room = max_tokens
        room -= length
        # The previous row must not be trained to predict this row's first token.
        labels = {"labels": np.append(IGNORED, example["labels"][1:])} if "labels" in example else {}
        groups[-1].append({**example, **labels, "seq_idx": np.full(length, index, np.int32)})

    # With a mask, or with a cache, these models ignore the boundaries, and each row attends to earlier rows.
    values = {key: value for key, value in padding.items() if key != "attention_mask"} | {"seq_idx": -1}
    batch = padded_columns(
        [{key: np.concatenate([row[key] for row in rows]) for key in values} for rows in groups], values
    )
    shape = batch["input_ids"].shape
    segments: list[int] = []
    for rows in groups:
        row_lengths = [len(row["input_ids"]) for row in rows]
        segments += filter(None, [*row_lengths, shape[1] - sum(row_lengths)])
    bounds = np.array(list(accumulate(segments, initial=0)), np.int32)
    return batch | {
        "position_ids": np.concatenate([np.arange(length) for length in segments]).reshape(shape),
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": max(segments),
        "max_length_k": max(segments),
        "use_cache": False,
    }
