"""A corpus as earlier releases ordered it. This is tried only when a saved state does not match."""

from wavefeed.index.schema import KEY
from wavefeed.tables.view import View


def as_released(view: View) -> View:
    """Return the view with keys that lack the queries of URLs, and with the shorter epoch of `balance`.

    If neither applies, return `view` itself.
    """
    if any(table.fields[KEY].former for table in view.tables):
        view = view.over(table.with_former_values() for table in view.tables)
    mixture = view.mixture and view.mixture.as_released()
    return view if mixture == view.mixture else view.with_mixture(mixture)
