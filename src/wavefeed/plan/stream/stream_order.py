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
from wavefeed.plan.stream.passes import PassOrder
from wavefeed.plan.stream.pools import Floats
from wavefeed.plan.stream.source import StreamSource
from wavefeed.randomness import shuffled
from wavefeed.storage.cache import key_of


class StreamSettings(NamedTuple):
    """The loader's options that a stream's order depends on."""

    steps: int
    budget: Budget
    seed: int
    bucket: bool = True
    drop_last: bool = False
    has_random_starts: bool = False

    def as_saved(self) -> dict[str, Any]:
        """Return the settings that decide the steps, under the names of the loader's options."""
        budget = asdict(self.budget)
        bounds = {f"batch_{unit}": budget.pop(unit) for unit in ("seconds", "rows", "tokens")}
        return bounds | budget | {"bucket": self.bucket, "drop_last": self.drop_last, "seed": self.seed}


@dataclass(frozen=True, eq=False)
class StreamPosition(Position):
    """A position in a stream, with the progress and the weights of its sources."""

    progress: Progress
    pass_rates: tuple[float, ...]
    """The relative number of passes that the stream makes over each source in the same time."""
    weights: tuple[float, ...] | None = None
    """The weights from `set_weights` that `pass_rates` follow from, or None for the mixture's weights."""

    def as_compared(self) -> dict[str, Any]:
        counts = hashlib.sha256(self.progress.taken.tobytes() + self.progress.leads.tobytes()).hexdigest()[:16]
        weights = self.weights and list(self.weights)
        return {"step": self.consumed, "weights": weights, "the position's digest": key_of(counts, self.pass_rates)}


class StreamOrder(Order):
    """The order of a stream. There must be at least one source, and no source may be empty."""

    def __init__(self, sources: Sequence[StreamSource], pass_rates: Sequence[float], settings: StreamSettings) -> None:
        self.sources = sources
        self.settings = settings
        self.pass_orders = [PassOrder(source.queues, settings.seed, source.salt) for source in sources]
        self.kinds = Kinds(
            [part.queues for part in sources], settings.budget, bucket=settings.bucket, seed=settings.seed
        )
        names = [source.name for source in sources]
        self._dealer = Dealer(self.pass_orders, names, self.kinds, settings.seed, drop_last=settings.drop_last)
        no_progress = Progress(np.zeros(len(self.kinds.sizes), np.int64), np.zeros(len(sources)))
        self.start = StreamPosition(0, 0, no_progress, tuple(pass_rates))
        headers = [source.queues.header for source in sources]
        rows = np.array([source.queues.rows for source in sources])
        self.visits = round(
            settings.steps * math.fsum(self._load_fractions(pass_rates) * rows * FULL / self._dealer.pass_loads)
        )
        layout = key_of([(source.salt, source.queues.header.zones, source.queues.header.units) for source in sources])
        self.identity = {
            "steps": settings.steps,
            "rows": int(rows.sum()),
            "corpus": key_of([header.digests["rows"] for header in headers]),
            "costs": f"{key_of([header.digests for header in headers])}/{key_of(layout, pass_rates)}",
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
            batch = int(shuffled(ranks.world_size, "ranks", self.settings.seed, position.consumed)[ranks.rank])
            first = sum(dealt.sizes[:batch])
            rows = slice(first, first + dealt.sizes[batch])
            yield self.step_of(dealt.queues[rows], dealt.taken[rows], position)

    def dealt(self, start: Position, ranks: int) -> Iterator[tuple[Dealt, StreamPosition]]:
        """Yield the batches of all ranks in each step, and the position after that step."""
        assert isinstance(start, StreamPosition)
        fractions = self._load_fractions(start.pass_rates)
        pools = self._dealer.pools(fractions, ranks)
        progress = start.progress
        for number in range(start.consumed, self.settings.steps):
            dealt, progress = self._dealer.step(number, progress, fractions, pools, ranks)
            yield dealt, replace(start, consumed=number + 1, progress=progress)

    def step_of(self, queues: Integers, taken: Integers, position: StreamPosition) -> Step:
        """Return the step whose rows come from `queues`, each after `taken` earlier rows."""
        kinds = self.kinds
        sources = kinds.source_of[queues]
        source_queues = queues - kinds.bounds[sources]
        indexes = np.empty(len(queues), np.int64)
        order = np.lexsort((taken, queues))  # so that each cell is sorted once
        visits = zip(sources[order].tolist(), source_queues[order].tolist(), taken[order].tolist(), strict=True)
        indexes[order] = [
            self.sources[source].indexes[self.pass_orders[source].row_index(queue, count)]
            for source, queue, count in visits
        ]
        passes = taken // kinds.sizes[queues]
        variants = kinds.variants_in(passes, queues).tolist() if kinds.variants > 1 else None
        step = Step(
            indexes, passes.tolist(), filler=False, consumed=position.consumed, variants=variants, position=position
        )
        return step.with_draws(self.settings.seed, 0) if self.settings.has_random_starts else step

    def reweighted(
        self, position: StreamPosition, pass_rates: Sequence[float], weights: tuple[float, ...] | None
    ) -> StreamPosition:
        """Return the same position with new weights. If a source's fraction falls, its lead or lag shrinks with it."""
        if tuple(pass_rates) == position.pass_rates:
            return replace(position, weights=weights)
        before = self._load_fractions(position.pass_rates)
        fractions = self._load_fractions(pass_rates)
        kept = np.divide(fractions, before, out=np.ones(len(fractions)), where=fractions < before)
        progress = position.progress._replace(leads=centred(position.progress.leads * kept, fractions))
        return replace(position, progress=progress, pass_rates=tuple(pass_rates), weights=weights)

    def pass_steps(self, ranks: int) -> Floats:
        """Return the number of steps that one pass over each source fills."""
        return self._dealer.pass_loads / (ranks * FULL)

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        return heaviest(self.sources, self.kinds, lengths_at, count)

    def _load_fractions(self, pass_rates: Sequence[float]) -> Floats:
        """Return each source's fraction of the load."""
        loads: Floats = np.array(pass_rates) * self._dealer.pass_loads
        return loads / math.fsum(loads)
