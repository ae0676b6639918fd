"""Corpora, a task and a runner for the tests of streams."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
from stand_ins import ArrayDraws

import wavefeed as wf


def lognormal(rows, median=7.0, seed=0):
    return np.random.default_rng(seed).lognormal(np.log(median), 0.55, rows).clip(1, 30).round(3)


def source(name, seconds, **columns):
    """Its ids are its name, a dash and a number. Its texts have about three words a second."""
    seconds = np.asarray(seconds, float)
    words = np.ceil(3 * seconds * np.random.default_rng(1).lognormal(0, 0.17, len(seconds))).clip(min=1)
    ids = [f"{name}-{number}" for number in range(len(seconds))]
    return wf.open(pa.table({"id": ids, "duration": seconds, "words": words} | columns))


class Words(ArrayDraws):
    """A row costs the tokens in its column `words`."""

    def __init__(self, pack=None):
        self.pack_tokens = pack

    def costs(self, corpus):
        return lambda: corpus.durations, lambda: corpus.measure(lambda row: row["words"], float, key="words")


def stream(corpus, task=None, **options):
    return wf.Loader(corpus, task or Words(), **{"steps": 1000, "workers": 0} | options)


def run(corpus, ranks, steps, state=None, weights=None, task=None, **options):
    """The batches of all ranks in each step, and the state that they all reach."""
    loaders = [stream(corpus, task, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    for loader in loaders:
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        if weights:
            loader.set_weights(weights)
    batches = list(zip(*(islice(loader, steps) for loader in loaders), strict=True))
    assert len(batches) == steps
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return batches, loaders[0].state_dict()


def visits_in(steps):
    return Counter(key for step in steps for batch in step for key in batch.ids)


def planned(loader, ranks):
    """The rows of each rank's batch in each step, straight from the order, which is much quicker than batches."""
    order = loader._sampler.order
    for dealt, position in order.dealt(loader.sampler.position, ranks):
        yield np.split(order.step_of(dealt.queues, dealt.taken, position).rows, np.cumsum(dealt.sizes)[:-1])
