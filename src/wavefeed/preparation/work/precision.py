"""Running a model in true float32. cuDNN uses TF32 by default, which changes about one in twenty of Mimi's codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    backends: Any = torch.backends
    if hasattr(
        backends.cudnn, "conv"
    ):  # since torch 2.9, which raises an error if this API is mixed with the older one
        owners = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
        name, exact = "fp32_precision", "ieee"
    else:
        owners = [backends.cudnn, backends.cuda.matmul]
        name, exact = "allow_tf32", False  # type: ignore[assignment]
    before = [getattr(owner, name) for owner in owners]
    for owner in owners:
        setattr(owner, name, exact)
    try:
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, name, value)
