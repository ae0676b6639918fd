"""Generating for a batch whose rows need different arguments, as Whisper's rows have a language and a task each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence


def generate_by_row(
    generate: Callable[..., Any], row_options: Sequence[Mapping[str, str]], padding: int, /, **options: Any
) -> Any:
    """Call `generate` once for each task among the rows. A language or a task in `options` holds for all rows."""
    given = {name for name in ("language", "task") if options.get(name) is not None}
    groups = defaultdict[tuple[str, bool], list[int]](list)
    for position, row in enumerate(row_options):
        task = options["task"] if "task" in given else row["task"]
        groups[task, "language" in row and "language" not in given].append(position)
    sequences: dict[int, torch.Tensor] = {}
    for (task, has_languages), positions in groups.items():
        group_options = {
            name: value[positions] for name, value in options.items() if _is_by_row(value, len(row_options))
        }
        if has_languages:
            group_options["language"] = [row_options[position]["language"] for position in positions]
        sequences |= zip(positions, generate(**options | group_options | {"task": task}), strict=True)
    return pad_sequence([sequences[position] for position in range(len(row_options))], True, padding)


def _is_by_row(value: object, rows: int) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 1 and len(value) == rows
