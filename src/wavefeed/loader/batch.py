"""What a loader hands out."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch

from wavefeed.display.tokens import token_view
from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import whole_number
from wavefeed.tables.row import Row
from wavefeed.tensors import map_tensors


class Batch(dict[str, Any]):
    """A dict of exactly what the model takes, so that `model(**batch)` works. The rest is in attributes."""

    rows: Sequence[Row] = ()
    """The rows, in the batch's order."""
    filler: bool = False
    """True only for a stand-in that keeps the ranks in step. It repeats a row: give it no weight."""
    num_targets: int
    """What a mean loss on this batch is a mean over, such as its supervised tokens. 0 for a filler."""
    ranks: Ranks = Ranks(0, 1)
    """Which rank's part of the rows it is from."""

    @property
    def ids(self) -> list[str]:
        """The rows' ids."""
        return [row.id for row in self.rows]

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Self:
        """The same batch, with every tensor on `device`, also within dicts, lists and tuples."""
        target = torch.device(device)
        moved: Self = map_tensors(lambda tensor: tensor.to(target, non_blocking=non_blocking), self)
        return moved

    def plot(self, key: str | None = None, *, rows: int = 6) -> Any:
        """A matplotlib figure of the first rows' samples, frames or codes, or of the tensor `key`."""
        from wavefeed.display.plot import plot

        return plot(self, self.rows, key, whole_number("rows", rows, least=1))

    def show_tokens(self, tokenizer: Any, row: int = 0) -> str:
        """A row's tokens as text, with `[audio × N]` for slots and ⟦brackets⟧ round what is supervised."""
        return token_view(self, tokenizer, row)

    def __repr__(self) -> str:
        rows = "1 row" if len(self.rows) == 1 else f"{len(self.rows)} rows"
        what = "a filler" if self.filler else rows
        return f"<Batch of {what}: {_outline(self)[1:-1]}>"


def _outline(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        device = "" if value.is_cpu else f" on {value.device}"
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}{device}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_outline(item)}" for key, item in value.items()) + "}"
    return f"{type(value).__name__} of {len(value)}" if isinstance(value, list | tuple) else reprlib.repr(value)
