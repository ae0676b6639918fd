"""The entry point through which every Lightning trainer gets a `LoaderCallback`. It does nothing without a loader."""

from typing import Any

from wavefeed.integrations.versions import WrongVersion


def callbacks() -> list[Any]:
    """Return the callbacks for a new trainer. A version that is not supported gets none, so that its programs run."""
    try:
        from wavefeed.integrations.lightning import Registration
    except WrongVersion:
        return []
    return [Registration()]
