"""Global cepstral mean and variance normalisation (CMVN), from the statistics of FunASR, WeNet or Kaldi."""

import hashlib
import json
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error
from wavefeed.text_decoding import decoded

_Vectors = tuple[NDArray[np.float64], NDArray[np.float64]]
_VARIANCE_FLOOR = 1e-20  # Kaldi's


@dataclass(frozen=True, eq=False)
class Cmvn:
    """A normalisation that maps each frame x to (x + shift) * scale."""

    shift: NDArray[np.float32]
    scale: NDArray[np.float32]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "Cmvn":
        """Read FunASR's am.mvn, WeNet's JSON, or Kaldi's statistics as text."""
        try:
            shift, scale = _parse(decoded(Path(path).read_bytes()).strip())
            if shift.ndim != 1 or shift.shape != scale.shape or not np.isfinite([shift, scale]).all():
                raise ValueError("its two vectors must be finite and equally long")
        except OSError as error:
            raise Error(f"{path}: cannot read the CMVN file: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise Error(
                f"{path}: not a CMVN file ({error}). Give FunASR's am.mvn, WeNet's JSON, or Kaldi's statistics as text."
            ) from None
        return cls(shift.astype(np.float32), scale.astype(np.float32))

    @classmethod
    def of_sums(cls, sums: ArrayLike, squares: ArrayLike, frames: float) -> "Cmvn":
        """Return the normalisation for `frames` frames, from the sums of their values and of their squares."""
        shift, scale = _from_sums(sums, squares, frames)
        return cls(shift.astype(np.float32), scale.astype(np.float32))

    def as_mvn(self) -> str:
        """Return the text of FunASR's am.mvn, which has the format of Kaldi's nnet1 networks."""
        width = len(self.shift)
        lines = ["<Nnet>", f"<Splice> {width} {width}", "[ 0 ]"]
        for tag, vector in (("AddShift", self.shift), ("Rescale", self.scale)):
            values = " ".join(map(str, vector))
            lines.append(f"<{tag}> {width} {width}")
            lines.append(f"<LearnRateCoef> 0 [ {values} ]")
        return "\n".join([*lines, "</Nnet>", ""])

    def digest(self) -> str:
        return hashlib.sha256(np.array([self.shift, self.scale], "<f4").data).hexdigest()[:16]

    def apply(self, frames: NDArray[np.float32]) -> None:
        """Normalise `frames` in place."""
        frames += self.shift
        frames *= self.scale


def _parse(text: str) -> _Vectors:
    """Return the shift and the scale in WeNet's JSON, Kaldi's statistics or FunASR's am.mvn."""
    if text.startswith("{"):
        sums = json.loads(text)
        return _from_sums(sums["mean_stat"], sums["var_stat"], sums["frame_num"])
    if text.startswith("["):  # two rows: the sums and the frame count, then the sums of squares and a zero
        first, second = np.array(text.strip("[]").split(), np.float64).reshape(2, -1)
        frames = first[-1] if len(first) else 0
        return _from_sums(first[:-1], second[:-1], frames)
    return _vector_after("<AddShift>", text), _vector_after("<Rescale>", text)


def _vector_after(tag: str, text: str) -> NDArray[np.float64]:
    found = re.search(tag + r"[^\[]*\[([^\]]*)\]", text)
    if not found:
        raise ValueError(f"it has no {tag} vector")
    return np.array(found[1].split(), np.float64)


def _from_sums(sums: ArrayLike, squares: ArrayLike, frames: float) -> _Vectors:
    if not frames > 0:
        raise ValueError("it counts no frames")
    mean = np.asarray(sums, np.float64) / frames
    variance = np.asarray(squares, np.float64) / frames - mean**2
    return -mean, 1 / np.sqrt(np.maximum(variance, _VARIANCE_FLOOR))
