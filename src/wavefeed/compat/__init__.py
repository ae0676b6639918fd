"""Other projects' names, arguments and results, as thin adapters over wavefeed's tasks."""

__all__ = ["fairseq", "funasr", "futga", "parler"]

from wavefeed.compat import fairseq, funasr, futga, parler
