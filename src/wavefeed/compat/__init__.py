"""Adapters with the names, arguments and results of four other projects' data loaders.

Change the import, and keep your sampler and your trainer. Each module lists how it differs from the original. Bad data
raises `wavefeed.Error`. For wavefeed's speed, bucketing and exact resuming, use the matching task with a
`wavefeed.Loader`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

__all__ = ["fairseq", "funasr", "futga", "parler"]

if TYPE_CHECKING:
    from wavefeed.compat import fairseq, funasr, futga, parler
else:

    def __getattr__(name: str) -> Any:
        """Import an adapter on first use, so that only users of fairseq wait for its import."""
        if name not in __all__:
            raise AttributeError(f"module 'wavefeed.compat' has no attribute {name!r}")
        return _import_module(f"wavefeed.compat.{name}")
