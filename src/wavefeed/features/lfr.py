"""Low frame rate: join neighbouring frames, and keep every n-th."""

import numpy as np
from numpy.typing import NDArray


def low_frame_rate(frames: NDArray[np.float32], join: int, step: int) -> NDArray[np.float32]:
    """(T, D) to (⌈T / step⌉, join * D). Output i joins the frames centred on i * step, clamped to the clip."""
    centres = np.arange(0, len(frames), step)
    neighbours = centres[:, None] + np.arange(join) - (join - 1) // 2
    return frames.take(neighbours, axis=0, mode="clip").reshape(len(centres), -1)
