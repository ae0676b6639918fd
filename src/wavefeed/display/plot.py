"""Plotting a batch's audio, features or codes, as the model gets them."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.errors import SettingError
from wavefeed.shown_text import visible
from wavefeed.tables.row import Row
from wavefeed.text.marks import IGNORED

_SIGNALS = ("speech", "input_features", "input_values", "dec_target", "labels")


def plot(batch: Mapping[str, Any], rows: Sequence[Row], key: str | None, max_rows: int) -> Any:
    """Return a figure of `batch[key]` for the first `max_rows` clips, one above another."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SettingError("batch.plot needs matplotlib. Install wavefeed[plot].") from None

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            """Return a PNG for notebooks, which otherwise show a figure only after pyplot has been used."""
            picture = io.BytesIO()
            self.savefig(picture, format="png")
            return picture.getvalue()

    key = _key_to_draw(batch, key)
    values = batch[key][:max_rows].detach().cpu().float().numpy()
    is_time_last = key == "input_features" and not _has_frame_mask(batch, batch[key].shape[:2])  # as in Whisper
    lengths = batch.get(f"{key}_lengths")
    row_indexes = batch["speech_rows"].tolist() if key == "speech" and "speech_rows" in batch else range(len(values))

    figure = Shown(figsize=(10, 0.6 + 1.3 * len(values)), layout="constrained")
    for index, axes in enumerate(figure.subplots(len(values), 1, sharex=True, squeeze=False)[:, 0]):
        signal = _time_first(values[index], is_time_last)
        _draw(axes, signal, len(signal) if lengths is None else int(lengths[index]))
        if row_indexes[index] < len(rows):
            axes.set_title(_title(rows[row_indexes[index]]), loc="left", fontsize=9, parse_math=False, usetex=False)
    unit = "samples" if signal.ndim == 1 else "frames"
    axes.set_xlabel(f"{key}: {unit}")
    return figure


def _key_to_draw(batch: Mapping[str, Any], key: str | None) -> str:
    """Return the requested key, or else the most likely key that can be plotted."""
    drawable = [name for name, value in batch.items() if _is_signal(value)]
    key = key or next((name for name in (*_SIGNALS, *drawable) if name in drawable), None)
    if key is None or key not in drawable:
        raise SettingError(
            "batch.plot draws a tensor of samples, frames or codes. "
            f"In this batch, the keys of such tensors are {drawable}."
        )
    return key


def _is_signal(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or not value.numel():
        return False
    return value.ndim == 3 or (value.ndim == 2 and value.is_floating_point())


def _has_frame_mask(batch: Mapping[str, Any], shape: Sequence[int]) -> bool:
    """Return whether the audio has a mask of this shape. Beside `input_ids`, `attention_mask` is the text's."""
    name = "input_features_mask" if "input_ids" in batch else "attention_mask"
    return name in batch and batch[name].shape == shape


def _time_first(signal: NDArray[Any], is_time_last: bool) -> NDArray[Any]:
    """Return one clip's values, shaped (samples,) or (frames, width)."""
    if signal.ndim == 2 and len(signal) == 1:
        signal = signal.squeeze(0)
    return signal.T if is_time_last else signal


def _draw(axes: Any, signal: NDArray[Any], length: int) -> None:
    """Draw samples as a line, and frames as an image. The padding after `length` is grey."""
    if signal.ndim == 1:
        axes.plot(signal, linewidth=0.4)
    else:
        shown = np.ma.masked_equal(signal, IGNORED)
        shown[length:] = np.ma.masked
        axes.imshow(shown.T, origin="lower", aspect="auto", interpolation="nearest", cmap="magma")
    if length < len(signal):
        axes.axvspan(length - 0.5, len(signal) - 0.5, color="0.8", linewidth=0)
    axes.set_xlim(-0.5, len(signal) - 0.5)


def _title(row: Row) -> str:
    title = f"{row.id}  {row.get('text', '')}"
    return visible(textwrap.shorten(title[:400], 120))
