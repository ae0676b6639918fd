"""A batch's audio, features or codes, as the model gets them."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from wavefeed.corpus.row import Row
from wavefeed.display.text import visible
from wavefeed.errors import SettingError
from wavefeed.text.marks import IGNORED

_SIGNALS = ("speech", "input_features", "input_values", "dec_target", "labels")


def plot(batch: Mapping[str, Any], rows: Sequence[Row], key: str | None, most: int) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SettingError("batch.plot needs matplotlib. Install wavefeed[plot].") from None

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            """For notebooks, which show a bare figure only once pyplot has been used."""
            self.savefig(picture := io.BytesIO(), format="png")
            return picture.getvalue()

    drawable = [name for name, value in batch.items() if _is_signal(value)]
    key = key or next((name for name in (*_SIGNALS, *drawable) if name in drawable), None)
    if key is None or key not in drawable:
        raise SettingError(f"batch.plot draws a tensor of samples, frames or codes. This batch's are {drawable}.")
    values, lengths = batch[key][:most].detach().cpu().float().numpy(), batch.get(f"{key}_lengths")
    owners = batch["speech_rows"].tolist() if key == "speech" and "speech_rows" in batch else range(len(values))

    figure = Shown(figsize=(10, 0.6 + 1.3 * len(values)), layout="constrained")
    for place, axes in enumerate(figure.subplots(len(values), 1, sharex=True, squeeze=False)[:, 0]):
        value = values[place].squeeze(0) if values.ndim == 3 and values.shape[1] == 1 else values[place]
        value = value.T if key == "input_features" else value  # Whisper has time last
        if value.ndim == 1:
            axes.plot(value, linewidth=0.4)
        else:
            shown = np.ma.masked_equal(value, IGNORED)
            if lengths is not None:
                shown[int(lengths[place]) :] = np.ma.masked
            axes.imshow(shown.T, origin="lower", aspect="auto", interpolation="nearest", cmap="magma")
        if lengths is not None and int(lengths[place]) < len(value):
            axes.axvspan(int(lengths[place]) - 0.5, len(value) - 0.5, color="0.8", linewidth=0)
        axes.set_xlim(-0.5, len(value) - 0.5)
        if owners[place] < len(rows):
            title = f"{(row := rows[owners[place]]).id}  {row.get('text', '')}"
            axes.set_title(
                visible(textwrap.shorten(title[:400], 120)), loc="left", fontsize=9, parse_math=False, usetex=False
            )
    axes.set_xlabel(f"{key}: {'samples' if value.ndim == 1 else 'frames'}")
    return figure


def _is_signal(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and bool(value.numel())
        and value.ndim in ((2, 3) if value.is_floating_point() else (3,))
    )
