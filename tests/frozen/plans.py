"""Cases of `wf.Plan` and `Corpus.split`. They need no task, so there can be many.

No mixture here has a quota near half a row, which the release rounds differently on different processors.
"""

import wavefeed as wf

from .recordings import digest


def plan(corpus, **settings):
    """A digest of epochs 0 and 1 on one rank, and of epoch 0 on the last of seven ranks."""
    alone = wf.Plan(corpus, **settings)
    found = {"steps": len(alone), "epochs": [digest(batches_of(alone, epoch)) for epoch in (0, 1)]}
    last = wf.Plan(corpus, rank=6, world_size=7, **settings)
    found["rank 6 of 7"] = digest([list(last), last.is_filler(len(last) - 1)])
    return found


def batches_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


def many_epochs(corpus, epochs, **settings):
    """One digest of many epochs. In a small corpus, only some odd ones have to draw again."""
    sampler = wf.Plan(corpus, **settings)
    return digest([batches_of(sampler, epoch) for epoch in range(epochs)])


def mixture(corpus, **settings):
    found = plan(corpus, **{"batch_seconds": 200} | settings)
    return found | {"quotas": {source["name"]: source["epoch_rows"] for source in corpus.sources}}


def nested(inputs):
    read, calls, words = inputs.sources.values()
    inner = wf.mix({"calls": calls, "words": words}, [7, 2], by="rows", until="all")
    return wf.mix({"read": read, "inner": inner}, [3, 2])


def token_counts(inputs):
    return [len(row["text"]) for row in inputs.rows]


def all_ranks(rows, world_size, **settings):
    """Every rank's batches, where the last ones are split and fillers may be needed."""
    plans = [wf.Plan([1.0] * rows, rank=rank, world_size=world_size, **settings) for rank in range(world_size)]
    return [{"batches": list(plan), "filler": plan.is_filler(len(plan) - 1)} for plan in plans]


def small_mixture_of(inputs, batches):
    """A mixture of so many batches, whose rows can be grouped in only three ways. Under 32, odd epochs draw again."""
    long = inputs.opened("long", [{"id": f"long{n}", "duration": 2.0} for n in range(batches - 2)])
    short = inputs.opened("short", [{"id": f"short{n}", "duration": 1.0} for n in range(4)])
    corpus = wf.mix({"long": long, "short": short})
    return {"steps": len(wf.Plan(corpus, batch_seconds=2)), "epochs": many_epochs(corpus, 30, batch_seconds=2)}


def rivals(inputs, count):
    """Sources that each read all 30.1 MB of the row groups. From 3 GB together, they get a second window."""
    return wf.mix({f"source{n}": inputs.heavy_parquet[n::100] for n in range(count)})


def split(corpus, shares, **settings):
    parts = corpus.split(shares, **settings)
    return [{"rows": len(part), "ids": digest([row.id for row in part])} for part in parts]


CASES = {
    "seconds": lambda inputs: plan(inputs.plain, batch_seconds=200),
    "seconds, another seed": lambda inputs: plan(inputs.plain, batch_seconds=45.5, seed=12_345),
    "seconds as an array": lambda inputs: plan(inputs.plain.durations, batch_seconds=200),
    "seconds and rows": lambda inputs: plan(inputs.plain, batch_seconds=200, batch_rows=48),
    "rows": lambda inputs: plan(inputs.plain, batch_rows=32),
    "seconds, unshuffled": lambda inputs: plan(inputs.plain, batch_seconds=200, shuffle=False),
    "rows, unshuffled": lambda inputs: plan(inputs.plain, batch_rows=32, shuffle=False),
    "tokens": lambda inputs: plan(inputs.plain, tokens=token_counts(inputs), batch_tokens=1000),
    "tokens and seconds": lambda inputs: plan(
        inputs.plain, tokens=token_counts(inputs), batch_tokens=1000, batch_seconds=200
    ),
    "a selection": lambda inputs: plan(inputs.plain[::-3].filter(min_seconds=2), batch_seconds=200),
    "a split tail": lambda inputs: all_ranks(23, 4, batch_rows=5),
    "fillers": lambda inputs: all_ranks(5, 4, batch_rows=1),
    "small corpora": lambda inputs: [many_epochs(inputs.plain[:rows], 8, batch_seconds=30) for rows in range(1, 25)],
    "small corpora in pairs": lambda inputs: [many_epochs([1.0] * rows, 60, batch_rows=2) for rows in range(3, 9)],
    # With these seeds, the first draw of epoch 1 pairs the rows as a neighbouring epoch does.
    "five pairs, drawn again": lambda inputs: many_epochs([1.0] * 10, 3, batch_rows=2, seed=242),
    "seven pairs, drawn again": lambda inputs: many_epochs([1.0] * 14, 3, batch_rows=2, seed=11_961),
    "mixture of every row": lambda inputs: mixture(wf.mix(inputs.sources)),
    "mixture by seconds, until first": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1])),
    "mixture by seconds, until all": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1], until="all")),
    "mixture by rows, until first": lambda inputs: mixture(wf.mix(inputs.sources, [17, 7, 1], by="rows")),
    "mixture by rows, until all": lambda inputs: mixture(
        wf.mix(inputs.sources, [14, 7, 3], by="rows", until="all"), seed=3
    ),
    "mixture with a temperature": lambda inputs: mixture(wf.mix(inputs.sources, temperature=1.25, until="all")),
    "mixture of 20 hours": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1], hours=20)),
    "mixture with a weight of 0": lambda inputs: mixture(wf.mix(inputs.sources, [3, 2, 0])),
    "mixture, nested": lambda inputs: mixture(nested(inputs)),
    "mixture, filtered": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1]).filter(max_seconds=10)),
    "mixture, unshuffled": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1], until="all"), shuffle=False),
    "mixture in rows, unshuffled": lambda inputs: plan(
        wf.mix(inputs.sources, [17, 7, 1], by="rows"), batch_rows=32, shuffle=False
    ),
    "mixture of over 1,024 batches": lambda inputs: mixture(wf.mix(inputs.sources, [50, 30, 1]), batch_seconds=30),
    "small mixture that repeats": lambda inputs: many_epochs(
        wf.mix({"a": inputs.plain[:4], "b": inputs.plain[4:6]}, by="rows", weights=[4, 3], until="all"),
        30,
        batch_rows=3,
    ),
    "mixture of 31 batches": lambda inputs: small_mixture_of(inputs, 31),
    "mixture of 32 batches": lambda inputs: small_mixture_of(inputs, 32),
    "tars": lambda inputs: plan(inputs.tars, batch_seconds=100),
    "tars, unshuffled": lambda inputs: plan(inputs.tars, batch_seconds=100, shuffle=False),
    "tars in one window": lambda inputs: plan(inputs.tars, batch_seconds=400),
    "tars of 1,023 batches, in three windows": lambda inputs: plan(inputs.tars[: 1023 * 16], batch_rows=16),
    "tars of 1,024 batches, in four windows": lambda inputs: plan(inputs.tars[: 1024 * 16], batch_rows=16),
    "tars that repeat in a mixture": lambda inputs: mixture(
        wf.mix({"files": inputs.plain[:9000], "tars": inputs.tars[:5000]}, [3, 4], by="rows", until="all"),
        batch_seconds=25,
    ),
    "tars that repeat by one row": lambda inputs: mixture(
        wf.mix({"files": inputs.plain[:5001], "tars": inputs.tars[:5000]}, [1, 1], by="rows", until="all"),
        batch_seconds=25,
    ),
    "parquet": lambda inputs: plan(inputs.parquet, batch_seconds=100),
    "parquet beside loose files": lambda inputs: plan(inputs.partly_parquet, batch_seconds=100),
    "parquet sources under 3 GB": lambda inputs: plan(rivals(inputs, 99), batch_seconds=100),
    "parquet sources over 3 GB": lambda inputs: plan(rivals(inputs, 100), batch_seconds=100),
    "split": lambda inputs: split(inputs.plain, [0.9, 0.07, 0.03]),
    "split by speaker": lambda inputs: split(inputs.plain, [8, 1, 1], seed=5, apart="speaker"),
    "split of three rows": lambda inputs: split(inputs.plain[:3], [98, 1, 1]),
}
