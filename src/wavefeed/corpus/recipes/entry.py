"""One corpus or mixture of a recipe, in a form that is the same for our recipes and NeMo's."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.mix import mix
from wavefeed.corpus.recipes.nodes import Node
from wavefeed.errors import Error
from wavefeed.storage.addresses import is_relative, joined, protocol_of

Step = Callable[[Corpus], Corpus]
Open = Callable[..., Corpus]


@dataclass
class Entry:
    """A corpus with `paths`, or a mixture with `sources`, and the steps to apply to it."""

    node: Node
    name: str | None = None
    weight: float | None = None
    paths: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """Options of `wavefeed.open`. The sources inherit them."""
    sources: list["Entry"] = field(default_factory=list)
    mixing: dict[str, Any] = field(default_factory=dict)
    """Options of `wavefeed.mix`."""
    steps: list[tuple[Node, Step]] = field(default_factory=list)

    def opened(self, open_corpus: Open, inherited: dict[str, Any]) -> Corpus:
        options = inherited | self.options
        if "storage_options" in self.options:
            options["storage_options"] = {**(inherited.get("storage_options") or {}), **self.options["storage_options"]}
        if self.sources:
            weights = self._weights()
            corpora = [source.opened(open_corpus, options) for source in self.sources]
            with _at(self.node):
                corpus = mix(dict(zip(_names(self.sources), corpora, strict=True)), weights, **self.mixing)
        else:
            with _at(self.node):
                corpus = open_corpus(self.paths[0] if len(self.paths) == 1 else self.paths, **options)
        for node, step in self.steps:
            with _at(node):
                corpus = step(corpus)
        return corpus

    def _weights(self) -> list[float] | None:
        weights = [source.weight for source in self.sources if source.weight is not None]
        for source in self.sources if weights else ():
            if source.weight is None:
                raise source.node.error(
                    "this source has no weight, but others do. Give every source a weight, or none."
                )
        return weights or None


def located(path: str, folder: str, *, is_pattern: bool = True) -> str:
    """Resolve a path in a recipe that is stored in `folder`."""
    path = os.path.expanduser(path)
    if not is_relative(path):
        return path
    if is_pattern and not protocol_of(folder) and not os.path.lexists(joined(folder, path)) and glob.has_magic(path):
        folder = glob.escape(folder)
    return joined(folder, path)


def _names(sources: Sequence[Entry]) -> list[str]:
    names = [source.name or f"#{index}" for index, source in enumerate(sources)]
    counts = Counter(names)
    return [f"{name}#{index}" if counts[name] > 1 else name for index, name in enumerate(names)]


@contextmanager
def _at(node: Node) -> Iterator[None]:
    """Put the recipe's file and line before the message of any error in the block."""
    try:
        yield
    except Error as error:
        error.args = (f"{node.place}: {error}", *error.args[1:])
        raise
