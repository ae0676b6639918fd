"""A stream, as an `Order`."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget
from wavefeed.plan.order import LengthsAt, Order, Position, Step
from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.dealer import Dealer, Dealt, Progress, centred
from wavefeed.plan.stream.heaviest import heaviest
from wavefeed.plan.stream.kinds import FULL, Kinds
from wavefeed.plan.stream.laps import Laps
from wavefeed.plan.stream.pools import Floats
from wavefeed.plan.stream.source import Source
from wavefeed.randomness import shuffled
from wavefeed.storage.cache import key_of


class Settings(NamedTuple):
    steps: int
    budget: Budget
    seed: int
    bucket: bool = True
    drop_last: bool = False
    has_random_starts: bool = False

    def as_saved(self) -> dict[str, Any]:
        """Those that decide the steps, by the names that users know."""
        budget = asdict(self.budget)
        bounds = {f"batch_{unit}": budget.pop(unit) for unit in ("seconds", "rows", "tokens")}
        return bounds | budget | {"bucket": self.bucket, "drop_last": self.drop_last, "seed": self.seed}


@dataclass(frozen=True, eq=False)
class StreamPosition(Position):
    progress: Progress
    rates: tuple[float, ...]
    """How often each source is gone through in the same time."""
    weights: tuple[float, ...] | None = None
    """The sources' weights that these follow from, if they are not the mixture's own."""

    def as_compared(self) -> dict[str, Any]:
        counts = hashlib.sha256(self.progress.taken.tobytes() + self.progress.leads.tobytes()).hexdigest()[:16]
        weights = self.weights and list(self.weights)
        return {"step": self.consumed, "weights": weights, "the position's digest": key_of(counts, self.rates)}


class StreamOrder(Order):
    """The order of saved states of version 2. It has one source or more, and none is empty."""

    def __init__(self, sources: Sequence[Source], rates: Sequence[float], settings: Settings) -> None:
        self.sources = sources
        self.settings = settings
        self.laps = [Laps(source.queues, settings.seed, source.salt) for source in sources]
        self.kinds = Kinds([own.queues for own in sources], settings.budget, bucket=settings.bucket, seed=settings.seed)
        names = [source.name for source in sources]
        self._dealer = Dealer(self.laps, names, self.kinds, settings.seed, drop_last=settings.drop_last)
        nothing = Progress(np.zeros(len(self.kinds.sizes), np.int64), np.zeros(len(sources)))
        self.start = StreamPosition(0, 0, nothing, tuple(rates))
        headers = [source.queues.header for source in sources]
        rows = np.array([source.queues.rows for source in sources])
        self.visits = round(settings.steps * math.fsum(self._shares(rates) * rows * FULL / self._dealer.lap_loads))
        layout = key_of([(source.salt, source.queues.header.zones, source.queues.header.units) for source in sources])
        self.identity = {
            "steps": settings.steps,
            "rows": int(rows.sum()),
            "corpus": key_of([header.digests["rows"] for header in headers]),
            "costs": f"{key_of([header.digests for header in headers])}/{key_of(layout, rates)}",
            **settings.as_saved(),
        }

    @property
    def end(self) -> int:
        return self.settings.steps

    def length(self, ranks: Ranks) -> int:
        return self.settings.steps

    def steps_left(self, start: Position, ranks: Ranks) -> int:
        return max(0, self.settings.steps - start.consumed)

    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        for dealt, position in self.dealt(start, ranks.world_size):
            own = int(shuffled(ranks.world_size, "ranks", self.settings.seed, position.consumed)[ranks.rank])
            first = sum(dealt.sizes[:own])
            rows = slice(first, first + dealt.sizes[own])
            yield self.step_of(dealt.queues[rows], dealt.taken[rows], position)

    def dealt(self, start: Position, ranks: int) -> Iterator[tuple[Dealt, StreamPosition]]:
        """The batches of all ranks in each step, and the position after it."""
        assert isinstance(start, StreamPosition)
        shares = self._shares(start.rates)
        pools = self._dealer.pools(shares, ranks)
        progress = start.progress
        for number in range(start.consumed, self.settings.steps):
            dealt, progress = self._dealer.step(number, progress, shares, pools, ranks)
            yield dealt, replace(start, consumed=number + 1, progress=progress)

    def step_of(self, queues: Integers, taken: Integers, position: StreamPosition) -> Step:
        """The visits that these queues give after so many."""
        kinds = self.kinds
        sources = kinds.source_of[queues]
        own_queues = queues - kinds.bounds[sources]
        places = np.empty(len(queues), np.int64)
        order = np.lexsort((taken, queues))  # so that each cell is sorted once
        each = zip(sources[order].tolist(), own_queues[order].tolist(), taken[order].tolist(), strict=True)
        places[order] = [self.sources[own].places[self.laps[own].place(queue, count)] for own, queue, count in each]
        laps = taken // kinds.sizes[queues]
        variants = kinds.variants_in(laps, queues).tolist() if kinds.variants > 1 else None
        step = Step(
            places, laps.tolist(), filler=False, consumed=position.consumed, variants=variants, position=position
        )
        return step.with_draws(self.settings.seed, 0) if self.settings.has_random_starts else step

    def reweighted(
        self, position: StreamPosition, rates: Sequence[float], weights: tuple[float, ...] | None
    ) -> StreamPosition:
        """The same place under other rates. A source whose share falls keeps only that part of its lead or its lag."""
        if tuple(rates) == position.rates:
            return replace(position, weights=weights)
        before = self._shares(position.rates)
        shares = self._shares(rates)
        kept = np.divide(shares, before, out=np.ones(len(shares)), where=shares < before)
        progress = position.progress._replace(leads=centred(position.progress.leads * kept, shares))
        return replace(position, progress=progress, rates=tuple(rates), weights=weights)

    def lap_steps(self, ranks: int) -> Floats:
        """The steps that a lap over each source fills."""
        return self._dealer.lap_loads / (ranks * FULL)

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        return heaviest(self.sources, self.kinds, lengths_at, count)

    def _shares(self, rates: Sequence[float]) -> Floats:
        """Each source's share of the load."""
        loads: Floats = np.array(rates) * self._dealer.lap_loads
        return loads / math.fsum(loads)
