"""One row of a language model's batch as text, with its audio slots and what is supervised."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from wavefeed.display.text import visible
from wavefeed.errors import SettingError
from wavefeed.text.marks import IGNORED


def token_view(batch: Mapping[str, Any], tokenizer: Any, row: int) -> str:
    if "seq_idx" in batch:
        rows = int(batch["seq_idx"].max()) + 1
        if not -rows <= row < rows:
            raise SettingError(f"there is no row {row} in a batch of {rows}.")
        own = batch["seq_idx"] == row % rows
        return token_view({key: batch[key][own][None] for key in ("input_ids", "labels", "audio_mask")}, tokenizer, 0)
    labels = batch.get("labels", batch.get("labels_ids"))
    labels = labels if labels is not None and labels.ndim == 2 and not labels.is_floating_point() else None
    # Labels of another length are a decoder's, as in Whisper.
    inputs = batch.get("input_ids", labels)
    if inputs is None:
        raise SettingError("this batch has no `input_ids` or `labels` to show.")
    if not -len(inputs) <= row < len(inputs):
        raise SettingError(f"there is no row {row} in a batch of {len(inputs)}.")
    ids = inputs[row].tolist()

    def beside(values: Any, default: int) -> list[int]:
        return (
            list(values[row].tolist()) if values is not None and values.shape == inputs.shape else [default] * len(ids)
        )

    targets, slots = beside(labels, IGNORED), beside(batch.get("audio_mask"), 0)
    real = beside(batch.get("attention_mask"), 1) if "input_ids" in batch else [token != IGNORED for token in ids]
    kinds = [
        (not there, bool(slot), target != IGNORED) for there, slot, target in zip(real, slots, targets, strict=True)
    ]
    parts = []
    for (padding, slot, supervised), run in groupby(range(len(ids)), kinds.__getitem__):
        places = list(run)
        text = (
            ""
            if padding or (slot and not supervised)
            else _decoded(tokenizer, [(targets if supervised else ids)[n] for n in places])
        )
        marker = f"[{'padding' if padding else 'audio'} × {len(places)}]" if padding or slot else ""
        parts.append(marker + (f"⟦{text}⟧" if supervised else text))
    return "".join(parts)


def _decoded(tokenizer: Any, ids: list[int]) -> str:
    if not hasattr(tokenizer, "decode"):
        return " ".join(map(str, ids))
    if hasattr(tokenizer, "is_control"):  # SentencePiece decodes BOS and EOS as nothing
        runs = ((control, list(run)) for control, run in groupby(ids, tokenizer.is_control))
        return visible(
            "".join("".join(tokenizer.id_to_piece(run)) if control else tokenizer.decode(run) for control, run in runs)
        )
    bare = type(tokenizer).__module__.partition(".")[0] == "tokenizers"
    return visible(str(tokenizer.decode(ids, **({"skip_special_tokens": False} if bare else {}))))
