"""Showing one row of a language model's batch as text, with its audio slots and supervised tokens marked."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from wavefeed.errors import SettingError
from wavefeed.shown_text import visible
from wavefeed.text.marks import IGNORED


class _Kind(NamedTuple):
    """The kind of one token in a sequence."""

    padding: bool
    audio: bool
    supervised: bool


def token_view(batch: Mapping[str, Any], tokenizer: Any, row: int) -> str:
    """Return the text of one row. Audio and padding are counted in square brackets, and supervised text is in ⟦ ⟧."""
    if "seq_idx" in batch:
        return token_view(_unpacked(batch, row), tokenizer, 0)
    labels = _token_labels(batch)
    # Labels of another length are a decoder's, as in Whisper.
    inputs = batch.get("input_ids", labels)
    if inputs is None:
        raise SettingError("this batch has no `input_ids` or `labels` to show.")
    _check_row(row, len(inputs))
    ids = inputs[row].tolist()

    def per_token(values: Any, default: int) -> list[int]:
        """Return the row's `values` if there is one per token, and otherwise `default` for each token."""
        if values is None or values.shape != inputs.shape:
            return [default] * len(ids)
        return list(values[row].tolist())

    targets = per_token(labels, IGNORED)
    slots = per_token(batch.get("audio_mask"), 0)
    real = per_token(batch.get("attention_mask"), 1) if "input_ids" in batch else [token != IGNORED for token in ids]
    kinds = [
        _Kind(padding=not is_real, audio=bool(slot), supervised=target != IGNORED)
        for is_real, slot, target in zip(real, slots, targets, strict=True)
    ]
    parts = []
    for kind, positions in groupby(range(len(ids)), kinds.__getitem__):
        shown = targets if kind.supervised else ids
        parts.append(_run_view(tokenizer, kind, [shown[position] for position in positions]))
    return "".join(parts)


def _unpacked(batch: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Return one row of a packed batch as a batch of one."""
    rows = int(batch["seq_idx"].max()) + 1
    _check_row(row, rows)
    in_row = batch["seq_idx"] == row % rows
    return {key: batch[key][in_row][None] for key in ("input_ids", "labels", "audio_mask") if key in batch}


def _check_row(row: int, rows: int) -> None:
    if not -rows <= row < rows:
        raise SettingError(f"there is no row {row} in a batch of {rows}.")


def _token_labels(batch: Mapping[str, Any]) -> Any:
    """Return the batch's labels if they are token ids, and otherwise None."""
    labels = batch.get("labels", batch.get("labels_ids"))
    if labels is None or labels.ndim != 2 or labels.is_floating_point():
        return None
    return labels


def _run_view(tokenizer: Any, kind: _Kind, ids: list[int]) -> str:
    """Return the text of a run of tokens of one kind."""
    if kind.padding:
        marker = f"[padding × {len(ids)}]"
        text = ""
    elif kind.audio:
        marker = f"[audio × {len(ids)}]"
        text = _decoded(tokenizer, ids) if kind.supervised else ""
    else:
        marker = ""
        text = _decoded(tokenizer, ids)
    return f"{marker}⟦{text}⟧" if kind.supervised else marker + text


def _decoded(tokenizer: Any, ids: list[int]) -> str:
    """Return the text of `ids`, including special tokens."""
    if not hasattr(tokenizer, "decode"):
        return " ".join(map(str, ids))
    if hasattr(tokenizer, "is_control"):  # SentencePiece decodes BOS and EOS as nothing
        pieces = []
        for control, run in groupby(ids, tokenizer.is_control):
            if control:
                pieces += tokenizer.id_to_piece(list(run))
            else:
                pieces.append(tokenizer.decode(list(run)))
        return visible("".join(pieces))
    package = type(tokenizer).__module__.partition(".")[0]
    options = {"skip_special_tokens": False} if package == "tokenizers" else {}
    return visible(str(tokenizer.decode(ids, **options)))
