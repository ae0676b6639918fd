"""Low frame rate (LFR): stack neighbouring frames, and keep every n-th result."""

import numpy as np
from numpy.typing import NDArray


def low_frame_rate(frames: NDArray[np.float32], join: int, step: int) -> NDArray[np.float32]:
    """Map (T, D) to (⌈T / step⌉, join * D). Output i stacks the frames centred on i * step, clamped to the clip."""
    centres = np.arange(0, len(frames), step)
    neighbours = centres[:, None] + np.arange(join) - (join - 1) // 2
    return frames.take(neighbours, axis=0, mode="clip").reshape(len(centres), -1)
