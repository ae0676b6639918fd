"""wavefeed turns the audio corpus that you already have into the exact batches that your speech model needs."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wavefeed import augment, compat, features, tasks, text
    from wavefeed.audio.clip import Clip
    from wavefeed.audio.load import load_audio
    from wavefeed.checks.check import check
    from wavefeed.corpus.corpus import Corpus
    from wavefeed.corpus.mix import mix
    from wavefeed.corpus.open import open
    from wavefeed.distributed.results import Results, loss_weights
    from wavefeed.errors import Error
    from wavefeed.loader.batch import Batch
    from wavefeed.loader.budget_search import largest_budget
    from wavefeed.loader.loader import Loader
    from wavefeed.plan.plan import Plan
    from wavefeed.preparation.pack import pack
    from wavefeed.preparation.prepare import prepare
    from wavefeed.tables.row import Row
    from wavefeed.tasks.parts.audio_input import AudioInput
    from wavefeed.tasks.parts.limit import Limit
    from wavefeed.tasks.parts.padding import pad
    from wavefeed.tasks.parts.seeding import seeded
    from wavefeed.tasks.task import Task

__version__ = "0.3.0"
__all__ = [
    "AudioInput",
    "Batch",
    "Clip",
    "Corpus",
    "Error",
    "Limit",
    "Loader",
    "Plan",
    "Results",
    "Row",
    "Task",
    "augment",
    "check",
    "compat",
    "features",
    "largest_budget",
    "load_audio",
    "loss_weights",
    "mix",
    "open",
    "pack",
    "pad",
    "prepare",
    "seeded",
    "tasks",
    "text",
]

_HOMES = {
    "AudioInput": "tasks.parts.audio_input",
    "Batch": "loader.batch",
    "Clip": "audio.clip",
    "Corpus": "corpus.corpus",
    "Error": "errors",
    "Limit": "tasks.parts.limit",
    "Loader": "loader.loader",
    "Plan": "plan.plan",
    "Results": "distributed.results",
    "Row": "tables.row",
    "Task": "tasks.task",
    "check": "checks.check",
    "largest_budget": "loader.budget_search",
    "load_audio": "audio.load",
    "loss_weights": "distributed.results",
    "mix": "corpus.mix",
    "open": "corpus.open",
    "pack": "preparation.pack",
    "pad": "tasks.parts.padding",
    "prepare": "preparation.prepare",
    "seeded": "tasks.parts.seeding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, because torch takes seconds and most commands do without it."""
        if name not in __all__:
            hint = _import_module("wavefeed.hints").nearest(name, __all__)
            raise AttributeError(f"module 'wavefeed' has no attribute {name!r}.{hint}")
        module = _import_module(f"wavefeed.{_HOMES.get(name, name)}")
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
