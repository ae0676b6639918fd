"""Converting between a codec's codes and a flat sequence of token ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError, is_list, whole_number
from wavefeed.tasks.parts.codes import as_array


def frames_of(codes: Any, codebooks: int | None) -> NDArray[np.int64]:
    """Return the codes of the first `codebooks` codebooks, or of all, shaped (frames, codes per frame).

    As in SNAC, a level may have a multiple of the previous level's number of codes. Each code is then followed by the
    finer codes that cover the same time.
    """
    levels = _levels(codes)
    if codebooks is not None and codebooks > len(levels):
        raise Error(f"it has {len(levels)} codebooks, but codebooks={codebooks}. Lower codebooks=.")
    levels = levels[:codebooks]
    nested = levels[-1][:, None]
    for level in reversed(levels[:-1]):
        if len(nested) % len(level):
            raise Error(
                f"its codebooks have {[len(row) for row in levels]} codes. "
                "Each count must be a multiple of the previous count."
            )
        nested = np.column_stack([level, nested.reshape(len(level), -1)])
    return nested.astype(np.int64)


def ids_of(frames: NDArray[np.int64], first_id: int, codebook_size: int) -> NDArray[np.int64]:
    """Return the token ids of the frames. Each position in a frame has a separate range of `codebook_size` ids."""
    if frames.min() < 0 or frames.max() >= codebook_size:
        raise Error(
            f"its codes run from {frames.min()} to {frames.max()}, but a codebook has {codebook_size}. "
            "Give them without offsets, delay or padding, or set codebook_size=."
        )
    return (frames + first_id + codebook_size * np.arange(frames.shape[1])).ravel()


def codes_in(
    ids: Any, codebooks: int | Sequence[int], first_id: int, codebook_size: int
) -> NDArray[np.int64] | list[NDArray[np.int64]]:
    """Return the codes in a sequence of token ids. See `CodecLM.codes_from`."""
    ids = as_array(ids)
    if ids.ndim != 1:
        raise SettingError(f"ids must be one sequence, but they are shaped {ids.shape}. Pass one row at a time.")
    given = codebooks if is_list(codebooks) else [1] * whole_number("codebooks", codebooks, minimum=1)
    counts = [whole_number("a level's count of codes", count, minimum=1) for count in given]
    positions, codes = np.divmod(ids.astype(np.int64) - first_id, codebook_size)
    edges = np.flatnonzero(np.diff((positions >= 0) & (positions < sum(counts)), prepend=False, append=False))
    start, stop = edges[-2:] if len(edges) else (0, 0)
    stop -= (stop - start) % sum(counts)
    if wrong := np.flatnonzero(positions[start:stop] != np.arange(stop - start) % sum(counts)).tolist():
        raise Error(
            f"the id {ids[start + wrong[0]]} at index {start + wrong[0]} is a code for another position in a frame. "
            "Check codebooks=, or cut the sequence there."
        )
    level_of = frames_of([np.full(count, level) for level, count in enumerate(counts)], None).ravel()
    levels = [codes[start:stop].reshape(-1, sum(counts))[:, level_of == level].ravel() for level in range(len(counts))]
    return levels if is_list(codebooks) else np.stack(levels)


def _levels(codes: Any) -> list[NDArray[Any]]:
    is_list_of_levels = isinstance(codes, list) and any(isinstance(level, list | np.ndarray) for level in codes)
    try:
        levels = list(map(as_array, codes if is_list_of_levels else np.atleast_2d(as_array(codes))))
    except ValueError:
        levels = []
    if not levels or not all(level.ndim == 1 and level.size and level.dtype.kind in "iu" for level in levels):
        raise Error("its codes must be integers shaped (codebooks, frames) or (frames,), or a list for each level.")
    return levels
