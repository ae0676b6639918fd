"""`wavefeed.Batch`: what a loader yields."""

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
    """A dict of exactly the model's inputs, so that `model(**batch)` works. Everything else is in attributes.

    The task decides the keys. Printing a batch shows each tensor's type and shape. You may keep or change a batch: its
    memory is not reused while any of its tensors is alive.

    Examples:
        >>> corpus = wf.open("demo/test.jsonl")
        >>> (batch,) = wf.Loader(corpus, wf.tasks.ASR(), batch_rows=3, shuffle=False, workers=0)
        >>> batch.ids
        ['demo-00', 'demo-01', 'demo-02']
        >>> batch
        <Batch of 3 rows: speech: float32 (3, ...), speech_lengths: int64 (3,), ...>
    """

    rows: Sequence[Row] = ()
    """The rows, in the batch's order."""
    filler: bool = False
    """Whether the batch is a filler, which only repeats a row to keep the ranks in step. Give its loss no weight."""
    num_targets: int
    """The number of items that the batch's mean loss is averaged over, such as supervised tokens. 0 for a filler."""
    ranks: Ranks = Ranks(0, 1)
    """The rank that the batch was made for, and the number of ranks."""

    @property
    def ids(self) -> list[str]:
        """The rows' ids."""
        return [row.id for row in self.rows]

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Self:
        """Return the batch with every tensor on `device`, also within dicts, lists and tuples. The attributes are kept.

        Args:
            device: The target device, such as "cuda".
            non_blocking: Whether to copy asynchronously if possible, as in `torch.Tensor.to`.
        """
        target = torch.device(device)
        moved: Self = map_tensors(lambda tensor: tensor.to(target, non_blocking=non_blocking), self)
        return moved

    def plot(self, key: str | None = None, *, rows: int = 6) -> Any:
        """Plot the samples, frames or codes that the model gets, one clip above another. Needs `wavefeed[plot]`.

        Args:
            key: The tensor to plot, such as "labels". The default is the batch's audio input.
            rows: Maximum number of rows to plot, from the first.

        Returns:
            A matplotlib figure. Notebooks show it, and `savefig("batch.png")` saves it.

        Raises:
            Error: If matplotlib is missing, or `key` is not a tensor of samples, frames or codes.
        """
        from wavefeed.display.plot import plot

        return plot(self, self.rows, key, whole_number("rows", rows, minimum=1))

    def show_tokens(self, tokenizer: Any, row: int = 0) -> str:
        """Return one row's tokens as text, marked to show what the model is trained on.

        Audio placeholders are shown as `[audio × N]`, and padding as `[padding × N]`. Supervised tokens are in
        ⟦brackets⟧. For example: `hear [audio × 614] say: ⟦the night train$⟧[padding × 111]`.

        Args:
            tokenizer: The task's tokenizer. If it has no `decode` method, the token ids are shown.
            row: The row's index in the batch. In a packed batch too, this counts rows and not sequences.

        Raises:
            Error: If the batch has no token ids, or no such row.
        """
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
