"""One task for each model family."""

from wavefeed.tasks.asr import ASR

__all__ = ["ASR"]
