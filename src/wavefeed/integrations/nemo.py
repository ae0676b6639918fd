"""A check that every Lightning trainer gets where NeMo is imported. It works with the Lightning that NeMo pins."""

from typing import Any

from lightning.pytorch import Callback

from wavefeed.errors import SettingError
from wavefeed.loader.loader import Loader

__all__: list[str] = []


class ScheduleCheck(Callback):
    """A callback that raises an error if NeMo has dropped the learning-rate schedule.

    NeMo finds the length of a run only from NeMo's loaders. Without that length, it trains with no schedule.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        settings = getattr(pl_module, "cfg", None) if hasattr(pl_module, "setup_optimization") else None
        schedule = settings and (settings.get("optim") or {}).get("sched")
        if schedule and not trainer.lr_scheduler_configs and isinstance(trainer.train_dataloader, Loader):
            raise SettingError(
                f"NeMo has dropped the learning-rate schedule {schedule.get('name')}, because it does not know the "
                "length of the run. Give the trainer max_steps= in place of max_epochs=, and the loader steps=."
            )
