"""The orders that earlier releases made of the same corpus and settings. They are tried when a state does not match."""

from collections.abc import Iterator
from itertools import islice

from wavefeed.index.schema import KEY
from wavefeed.plan.budget import Costs
from wavefeed.tables.mixture import Quota
from wavefeed.tables.view import View


def with_former_keys(view: View) -> View | None:
    """Return the view as releases 0.1 and 0.2 keyed it, without the queries of URLs. None if that is the same."""
    has_others = any(table.fields[KEY].former for table in view.tables)
    return view.over(table.with_former_values() for table in view.tables) if has_others else None


def former_quotas(view: View, durations: Costs | None) -> Iterator[list[Quota]]:
    """Yield the other ways in which release 0.1 may have rounded a mixture's quotas."""
    return islice(view.mixture.roundings(view.numbers(), durations), 1, None) if view.mixture else iter(())
