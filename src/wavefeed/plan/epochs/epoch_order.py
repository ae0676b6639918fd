"""Epochs, as an `Order`."""

from collections.abc import Iterator

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.epochs.deal import RemainingBatches
from wavefeed.plan.epochs.epoch import Epoch
from wavefeed.plan.epochs.heaviest import heaviest
from wavefeed.plan.epochs.schedule import EpochInputs, Schedule
from wavefeed.plan.order import LengthsAt, Order, Position, Step


class EpochOrder(Order):
    """The order of epochs. `corpus` is a fingerprint of the rows' ids and their order."""

    drops_last = False

    def __init__(self, inputs: EpochInputs, corpus: str) -> None:
        self.schedule = Schedule(inputs)
        self.visits = self.schedule.visits
        costs = self.schedule.costs_fingerprint
        # The keys never change, because torch.distributed.checkpoint loads by them. So the mixture's fingerprint is
        # part of "costs".
        self.identity = {
            "rows": inputs.rows,
            "corpus": corpus,
            "costs": f"{costs}/{self.schedule.mix_fingerprint}" if self.schedule.slots else costs,
            "batch_seconds": inputs.budget.seconds,
            "batch_rows": inputs.budget.rows,
            "batch_tokens": inputs.budget.tokens,
            "shuffle": inputs.shuffle,
            "seed": inputs.seed,
        }
        self._has_random_starts = inputs.has_random_starts

    def length(self, ranks: Ranks) -> int:
        return self.schedule.length(ranks)

    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        epoch = self.schedule.balanced(self._epoch(start.epoch), start.epoch, ranks)
        steps = RemainingBatches(epoch, start, ranks, drop_last=self.drops_last).steps()
        return (
            (step.with_draws(self.schedule.seed, start.epoch) for step in steps) if self._has_random_starts else steps
        )

    def steps_left(self, start: Position, ranks: Ranks) -> int:
        if not start.consumed:
            return self.length(ranks)
        return len(RemainingBatches(self._epoch(start.epoch), start, ranks, drop_last=self.drops_last))

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        return heaviest(self.schedule, lengths_at(None), count)

    def position_near(self, epoch: int, fraction: float) -> Position:
        """Return the start of the batch that is in progress after this fraction of an epoch's rows."""
        bounds = self._epoch(epoch).bounds[:-1]
        return Position(epoch, int(bounds[bounds <= round(fraction * self.visits)].max(initial=0)))

    def _epoch(self, number: int) -> Epoch:
        return self.schedule.epoch(number)
