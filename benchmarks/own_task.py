"""A user's task, made by copying the source of `tasks.ASR` out of the package and adding to it."""

import inspect

import wavefeed as wf

_ADDITIONS = {
    "        return example\n": '        return example | {"label": row["label"]}\n',
    "        return batch\n": '        return batch | {"label": np.array([own["label"] for own in examples])}\n',
    "    def _is_transcribed(": """    most_tokens = None

    def length_limits(self, corpus):
        return [wf.Limit(self._text_lengths(corpus), self.most_tokens, "tokens")] if self.most_tokens else []

    def _is_transcribed(""",
}


def labelled_asr() -> type:
    """The copy. Its batches also hold each row's `label`, and its attribute `most_tokens` limits a transcript."""
    source = inspect.getsource(inspect.getmodule(wf.tasks.ASR))
    for old, new in _ADDITIONS.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    names = {"__name__": "copied_asr"}
    exec(source, names)
    return names["ASR"]
