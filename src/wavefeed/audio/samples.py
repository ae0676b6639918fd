"""The type of decoded audio."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""Audio samples whose full scale is 1.0."""
