"""Choosing a row's caption, and adding times to it."""

import reprlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

from wavefeed.errors import Error


def captions_in(value: Any) -> list[str]:
    """Return the non-blank captions in a value that holds one caption or a list of them."""
    found = [value] if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(caption, str) for caption in found):
        raise Error(f"its caption must be text or a list of texts, not {reprlib.repr(value)}.")
    captions = [caption for caption in found if caption.strip()]
    if not captions:
        raise Error("its caption is empty. Give it one, or remove the row.")
    return captions


def choose_caption(captions: list[str], uniform: float) -> str:
    """Choose a caption with a probability proportional to its length. `uniform` is a random number from 0 to 1."""
    ends = list(accumulate(map(len, captions)))
    point = uniform * ends[-1]
    return next(caption for caption, end in zip(captions, ends, strict=True) if point < end)


def timed_caption(caption: str, meta: Any) -> str:
    """Return the caption with times. Each line describes one clip, whose times replace the text before its comma."""
    clips, duration = _clips_and_duration(meta)
    lines = [line for line in caption.splitlines() if line.strip()]
    if len(lines) != len(clips):
        raise Error(f"its caption has {len(lines)} lines for {len(clips)} clips. Give each clip one line.")
    timed = []
    for line, bounds in zip(lines, pairwise(accumulate(clips, initial=0)), strict=True):
        _, comma, description = line.partition(",")
        if not comma:
            raise Error(f"the caption line {reprlib.repr(line)} has no comma. Write it as 'Part, description'.")
        start, end = (int(bound / duration * 100) for bound in bounds)
        timed.append(f"From {start} to {end},{description}")
    return "\n".join(timed)


def _clips_and_duration(meta: Any) -> tuple[Sequence[Any], Any]:
    """Return the lengths of a row's clips, and the total duration."""
    if isinstance(meta, Mapping):
        clips = meta.get("clips")
        duration = meta.get("duration")
        if isinstance(clips, list | tuple) and all(map(_is_length, [*clips, duration])) and duration:
            return clips, duration
    raise Error("a timed caption needs `meta` with `clips`, a list of lengths, and `duration`, the total length.")


def _is_length(value: Any) -> bool:
    return isinstance(value, Real) and float(value) >= 0
