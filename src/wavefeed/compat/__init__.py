"""Other projects' names, arguments and results, as thin adapters over wavefeed's tasks."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

__all__ = ["fairseq", "funasr", "futga", "parler"]

if TYPE_CHECKING:
    from wavefeed.compat import fairseq, funasr, futga, parler
else:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that nobody but its users waits for fairseq."""
        if name not in __all__:
            raise AttributeError(f"module 'wavefeed.compat' has no attribute {name!r}")
        return _import_module(f"wavefeed.compat.{name}")
