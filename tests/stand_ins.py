"""A tokenizer and tasks to send to workers.

A worker imports the module of each class that it is sent. This one does without torch, which takes seconds to import.
"""

import numpy as np

import wavefeed as wf


class Numbers:
    """A tokenizer whose words are their own ids, and which always puts BOS first."""

    bos_token_id, eos_token_id = 1, 2

    def encode(self, text):
        return [1] + [int(word) for word in text.split() if word.isdecimal()]


class ArrayDraws(wf.Task):
    """The batches of `helpers.Draws`, collated as arrays."""

    def example(self, row, rng):
        return row.id, rng.random()

    def collate_arrays(self, examples):
        return {"id": [key for key, _ in examples], "draw": np.array([draw for _, draw in examples], np.float32)}


class Fussy(ArrayDraws):
    def __init__(self, bad):
        self.bad = bad

    def example(self, row, rng):
        if self.bad(int(row.id[1:])):
            raise ZeroDivisionError("too fussy")
        return super().example(row, rng)


class Starts(wf.Task):
    """Reads no audio: an example is where the row starts, and one random number."""

    def example(self, row, rng):
        return row.clip().start or 0, rng.random()

    def collate_arrays(self, examples):
        starts, draws = np.array(examples, np.float64).T
        return {"start": starts, "draw": draws}
