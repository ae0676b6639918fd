"""Features that Lhotse has compressed with lilcom.

Their location is `FILE#lilcom=OFFSET,SIZE,SIZE`, with one size for each chunk of frames. A location without sizes means
the whole file.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError
from wavefeed.limits import SAMPLES
from wavefeed.storage.files import open_blob

CHUNK_FRAMES = 500
_MAX_VALUES_PER_BYTE = 8  # each takes at least a bit


def lilcom_in(file: str, offset: int = 0, sizes: Sequence[int] = ()) -> str:
    return f"{file}#lilcom={','.join(map(str, [offset, *sizes]))}"


def decompressed(location: str, sizes: Sequence[int]) -> NDArray[np.float32]:
    """Return the frames of all chunks."""
    try:
        import lilcom
    except ImportError:
        raise SettingError("features in lilcom need another package. Install wavefeed[lilcom].") from None
    with open_blob(location, whole=True) as blob:
        data = blob.read(0, blob.size)
    chunks = [data[start:stop] for start, stop in pairwise(accumulate(sizes or [len(data)], initial=0))]
    try:
        for chunk in chunks:
            shape = lilcom.get_shape(chunk)
            if len(shape) != 2 or math.prod(shape) > min(SAMPLES, _MAX_VALUES_PER_BYTE * len(chunk)):
                raise ValueError
        return np.concatenate([lilcom.decompress(chunk) for chunk in chunks]).astype(np.float32)
    except (ValueError, RuntimeError, TypeError):
        raise Error(f"{blob.name} is not a matrix in lilcom, or is truncated. Compute the features again.") from None
