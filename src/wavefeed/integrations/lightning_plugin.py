"""The entry point through which every Lightning trainer gets a `LoaderCallback`. It does nothing without a loader."""

import sys
from contextlib import suppress
from typing import Any

from wavefeed.integrations.versions import WrongVersion


def callbacks() -> list[Any]:
    """Return the callbacks for a new trainer. An unsupported Lightning still runs, without `LoaderCallback`."""
    found: list[Any] = []
    if "nemo" in sys.modules:
        from wavefeed.integrations.nemo import ScheduleCheck

        found.append(ScheduleCheck())
    with suppress(WrongVersion):
        from wavefeed.integrations.lightning import Registration

        found.append(Registration())
    return found
