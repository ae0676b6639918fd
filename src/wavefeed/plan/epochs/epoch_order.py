"""Epochs, as an `Order`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.epochs.heaviest import heaviest
from wavefeed.plan.epochs.schedule import Inputs, Schedule, mix_fingerprint
from wavefeed.plan.identity import differing, with_mix
from wavefeed.plan.order import LengthsAt, Order, Position, Step


class EpochOrder(Order):
    """The order of saved states of version 1. `corpus` stands for the rows' ids and their order."""

    def __init__(self, inputs: Inputs, corpus: str) -> None:
        self.schedule = Schedule(inputs)
        self.visits = self.schedule.visits
        costs = self.schedule.costs_fingerprint
        # The keys never change, because torch.distributed.checkpoint loads by them. So a mixture's is part of "costs".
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
        # They are as long as the corpus, so they are kept only where a saved state may call for other quotas.
        self._inputs = inputs if inputs.shares and inputs.shares.other_roundings else None

    def length(self, ranks: Ranks) -> int:
        return self.schedule.length(ranks)

    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        steps = self._dealt(start, ranks)
        return (
            (step.with_draws(self.schedule.seed, start.epoch) for step in steps) if self._has_random_starts else steps
        )

    def _dealt(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        return self.schedule.steps(start.epoch, start.consumed, ranks)

    def steps_left(self, start: Position, ranks: Ranks) -> int:
        return self.schedule.steps_left(start.epoch, start.consumed, ranks)

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        return heaviest(self.schedule, lengths_at(None), count)

    def as_saved(self, identity: Mapping[str, Any]) -> Order:
        """Release 0.1 could round a mixture's quotas another way. A run that began so goes on so."""
        inputs = self._inputs
        if inputs is None or inputs.shares is None or differing(identity, self.identity) != ["mix"]:
            return self
        roundings = [inputs.shares.quotas, *inputs.shares.other_roundings]
        for quotas in roundings[1:]:
            others = [own for own in roundings if own is not quotas]
            candidate = replace(inputs, shares=inputs.shares._replace(quotas=quotas, other_roundings=others))
            if mix_fingerprint(candidate) == with_mix(identity)["mix"]:
                return EpochOrder(candidate, self.identity["corpus"])
        return self
