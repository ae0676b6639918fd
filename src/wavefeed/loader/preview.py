"""The rows of a loader's coming steps."""

from itertools import islice

from wavefeed.distributed.ranks import Ranks
from wavefeed.loader.batch_maker import in_good_groups
from wavefeed.loader.sampler import Sampler
from wavefeed.plan.order import Position, Visit
from wavefeed.tables.row import Row
from wavefeed.tables.view import View


def preview(
    view: View, sampler: Sampler, start: Position | None, ranks: Ranks, count: int, group_rows: int
) -> list[list[Row]]:
    """Return the rows of `count` steps from `start`, or of fewer if a stream ends sooner."""

    def row_of(visit: Visit) -> Row:
        offset = view.numbered(view.selection.number(visit.row), visit.row, draw=visit.draw).offset
        return view.row(visit.row, offset, visit.variant)

    steps: list[list[Row]] = []
    while start is not None and len(steps) < count:
        for step in islice(sampler.order.steps(start, ranks), count - len(steps)):
            steps.append(list(map(row_of, in_good_groups(step.visits(), sampler.bad, group_rows))))
        start = sampler.cursor.start_after(start.epoch) if sampler.order.length(ranks) else None
    return steps
