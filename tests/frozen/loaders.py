"""Cases of `wf.Loader`: the order, the draws and the saved state, for each kind of plan."""

from itertools import islice

import wavefeed as wf

from .inputs import RATE, Letters
from .plans import nested
from .recordings import digest

RANKS_AT_SAVING = 16
OTHER_RANKS = 11


class Drawing:
    """Replaces a task's examples by the first numbers of each row's generator. Costs and packing stay."""

    def example(self, row, rng):
        return [row.id, int(rng.random() * 2**53), int(rng.random() * 2**53)]

    def collate(self, examples):
        return {"draws": examples}


class Draws(Drawing, wf.Task):
    """A user's own task, with the default costs."""


class TokenDraws(Drawing, wf.tasks.ASR):
    """Costs the transcripts' tokens."""


class PackedDraws(Drawing, wf.tasks.SpeechLLM):
    """Costs a prompt, the slots and the answer."""


class Picky(Draws):
    """Refuses all rows but every seventh, so that whole batches need a stand-in."""

    def example(self, row, rng):
        if int(row.id[1:]) % 7:
            raise ValueError("this row is not wanted")
        return super().example(row, rng)


def packed(**settings):
    return PackedDraws(Letters(), pack=512, template="{audio}:", slots=lambda samples: samples * 5 // RATE, **settings)


def speeds(*factors):
    """Reads real audio, so each row's length shows the speed that it got."""
    return wf.tasks.ASR(augment=[wf.augment.Speed(factors)])


def repeating(corpus):
    """A mixture whose second source comes one and a half times."""
    return wf.mix({"once": corpus[:700], "more": corpus[700:1100]}, [7, 6], by="rows", until="all")


# Each gives a corpus, a task and the loader's settings.
CASES = {
    "seconds": lambda inputs: (inputs.plain, Draws(), {"batch_seconds": 200}),
    "tokens": lambda inputs: (inputs.plain, TokenDraws(tokenizer=Letters()), {"batch_tokens": 1000, "seed": 1}),
    "mixture": lambda inputs: (wf.mix(inputs.sources, [50, 19, 2], until="all"), Draws(), {"batch_seconds": 200}),
    "tars": lambda inputs: (inputs.tars, Draws(), {"batch_seconds": 100}),
    "speeds": lambda inputs: (inputs.segments, speeds(0.9, 1.0, 1.1), {"batch_seconds": 1}),
    "packing": lambda inputs: (inputs.plain, packed(), {"batch_tokens": 2048}),
    "rows": lambda inputs: (inputs.plain[::10], Draws(), {"batch_rows": 16, "seed": 7}),
    "rows, unshuffled": lambda inputs: (inputs.plain[:1000], Draws(), {"batch_rows": 8, "shuffle": False}),
    "seconds, unshuffled": lambda inputs: (inputs.plain[:1000], Draws(), {"batch_seconds": 50, "shuffle": False}),
    "mixture by rows": lambda inputs: (repeating(inputs.plain), Draws(), {"batch_rows": 8}),
    "mixture, unshuffled": lambda inputs: (repeating(inputs.plain), Draws(), {"batch_seconds": 50, "shuffle": False}),
    "mixture, nested": lambda inputs: (nested(inputs)[::10], Draws(), {"batch_seconds": 60}),
    "mixture of hours, with a temperature": lambda inputs: (
        wf.mix(inputs.sources, temperature=2, hours=1),
        Draws(),
        {"batch_seconds": 40},
    ),
    "parquet": lambda inputs: (inputs.parquet[:2000], Draws(), {"batch_rows": 3}),
    "parquet that repeats": lambda inputs: (
        wf.mix({"once": inputs.plain[:90], "more": inputs.parquet[::36]}, [1, 10], by="rows", until="all"),
        Draws(),
        {"batch_rows": 1},
    ),
    "five speeds": lambda inputs: (inputs.segments[:304], speeds(0.8, 0.9, 1.0, 1.0, 1.25), {"batch_rows": 4}),
    "speeds, unshuffled": lambda inputs: (
        inputs.segments[:300],
        speeds(0.9, 1.0, 1.1),
        {"batch_seconds": 0.1, "shuffle": False},
    ),
    "speeds in a mixture": lambda inputs: (repeating(inputs.segments), speeds(0.9, 1.0, 1.1), {"batch_seconds": 0.25}),
    "packing of few rows": lambda inputs: (inputs.plain[:400], packed(), {"batch_rows": 1}),
    "packing within seconds": lambda inputs: (inputs.plain[:1000], packed(), {"batch_rows": 2, "batch_seconds": 60}),
    "packing, unshuffled": lambda inputs: (inputs.plain[:1000], packed(), {"batch_rows": 1, "shuffle": False}),
    "packing of a mixture": lambda inputs: (repeating(inputs.plain), packed(), {"batch_rows": 1}),
    "packing with speeds": lambda inputs: (
        inputs.plain[:1000],
        packed(augment=[wf.augment.Speed()]),
        {"batch_rows": 1},
    ),
    "skipped rows": lambda inputs: (inputs.plain[:98], Picky(), {"batch_rows": 2, "on_error": "skip"}),
    "skipped rows of many": lambda inputs: (
        inputs.plain[:300],
        Picky(),
        {"batch_rows": 4, "on_error": "skip", "max_skipped": 300},
    ),
}


def loader_of(case, rank=0, world_size=1, state=None):
    corpus, task, settings = case
    loader = wf.Loader(corpus, task, workers=0, rank=rank, world_size=world_size, **settings)
    if state:
        loader.load_state_dict(state)
    return loader


def digest_of(batches):
    """The count of batches, and a digest of their rows with each row's draws or length."""
    steps = []
    for batch in batches:
        values = batch["draws"] if "draws" in batch else batch["speech_lengths"].tolist()
        steps.append([batch.ids, batch.filler, values])
    return f"{len(steps)} batches {digest(steps)}"


def order(case, start=None):
    """All of epoch 0 on one rank, and then one rank's share of epochs 1 and 2."""
    alone = loader_of(case, state=start)
    alone.set_epoch(0)  # or an unshuffled loader would stay in this epoch
    found = {"steps": len(alone), "epoch 0": digest_of(alone), "state after it": alone.state_dict()}
    shared = loader_of(case, rank=20, world_size=24, state=start)
    for epoch in (1, 2):
        shared.set_epoch(epoch)
        found[f"epoch {epoch} on rank 20 of 24"] = digest_of(shared)
    return found


def heaviest(case, start=None):
    """The rows of the heaviest batches, with their draws or lengths."""
    return digest_of(loader_of(case, state=start).heaviest(3))


def saved_state(case, start=None):
    """The state half-way through epoch 1."""
    loader = loader_of(case, world_size=RANKS_AT_SAVING, state=start)
    loader.set_epoch(1)
    for _ in islice(loader, len(loader) // 2):
        pass
    return loader.state_dict()


def rest_of_epoch(case, state):
    """What follows a state, on as many ranks as saved it and on another number."""
    found = {}
    for world_size in (RANKS_AT_SAVING, OTHER_RANKS):
        loader = loader_of(case, rank=world_size - 1, world_size=world_size)
        loader.load_state_dict(state)
        found[f"on the last of {world_size} ranks"] = digest_of(loader)
    return found
