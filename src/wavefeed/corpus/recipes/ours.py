"""Our own kind of recipe. Its keys are the names of the functions and options that they stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_, methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.recipes.entry import Entry, Step, located
from wavefeed.corpus.recipes.nodes import Node
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.roles import NAMES

_Readers = Mapping[str, Callable[[Node], Any]]
_MOST_ENTRIES = 100_000  # aliases can make a few lines stand for billions


def _texts(node: Node) -> list[str]:
    return [item.text() for item in node.each()]


def _numbers_by_name(node: Node) -> dict[str, float]:
    return {name: item.number() for name, item in node.mapping().items()}


def _read(node: Node, readers: _Readers) -> dict[str, Any]:
    return {name: readers[name](item) for name, item in node.mapping(readers).items() if not item.is_null}


# Other options of a file system can name code to run. Keys and secrets belong in no recipe.
_STORAGE: _Readers = dict.fromkeys(["anon", "requester_pays"], Node.flag) | dict.fromkeys(
    ["endpoint_url", "endpoint", "profile"], Node.text
)
_OPENING: _Readers = {
    "columns": lambda node: {
        role: None if item.is_null else item.text() for role, item in node.mapping([*NAMES, SEGMENTS]).items()
    },
    "layouts": Node.flag,
    "storage_options": partial(_read, readers=_STORAGE),
    **dict.fromkeys(["format", "config", "split", "encoding", "on_error"], Node.text),
    **dict.fromkeys(["time_rate", "timeout", "retries", "patience", "cache_gb"], Node.number),
}
_LOCATING = ("root", "annotations", "transcripts")
_SHARING: _Readers = {"by": Node.text, "temperature": Node.number, "until": Node.text, "hours": Node.number}
_MIXING: _Readers = {**_SHARING, "column": Node.text}
_IN_STEP: _Readers = {"frame_rates": _numbers_by_name, "whole": _texts}
_METHODS: dict[str, tuple[str | None, _Readers]] = {  # each one's first option, which may stand alone, and all of them
    "segments": (None, _IN_STEP),
    "windows": (
        "seconds",
        {**dict.fromkeys(["seconds", "max_gap", "no_speech"], Node.number), "apart": Node.text, **_IN_STEP},
    ),
    "chunks": (
        "seconds",
        {**dict.fromkeys(["seconds", "hop", "min_seconds", "min_lufs"], Node.number), "random": Node.flag, **_IN_STEP},
    ),
    "balance": ("column", {"column": Node.text, "weights": _numbers_by_name, **_SHARING}),
}
_LIMITS = ("min_seconds", "max_seconds", "min_chars", "max_chars")
_KEYS = (
    "path",
    "sources",
    "name",
    "weight",
    "filter",
    "where",
    "with_columns",
    *_METHODS,
    *_OPENING,
    *_LOCATING,
    *_MIXING,
)


@dataclass
class Reader:
    """Reads one file, whose relative paths start from `folder`."""

    folder: str
    entries: int = 0

    def entry(self, node: Node, name: str | None = None) -> Entry:
        """A mapping; or as a short form, a path or a list of sources."""
        self.entries += 1
        if self.entries > _MOST_ENTRIES:
            raise node.error(f"a recipe may have at most {_MOST_ENTRIES:,} sources.")
        given = node.mapping(_KEYS) if node.is_mapping else {"sources" if node.is_list else "path": node}
        if ("path" in given) == ("sources" in given):
            raise node.error("give either `path:` for one corpus, or `sources:` for a mixture.")
        entry = Entry(node, name)
        for key, item in given.items():
            if item.is_null and key in ("path", "sources"):
                raise item.error(f"`{key}:` is empty. Give it a value.")
            if key in _MIXING and "path" in given:
                raise item.error(f"`{key}:` is for a mixture. Put it beside `sources:`, or under `balance:`.")
            if key == "segments" or not item.is_null:
                self._take(entry, key, item)
        if not (entry.paths or entry.sources):
            raise node.error("this lists no corpus. Add at least one.")
        return entry

    def _take(self, entry: Entry, key: str, node: Node) -> None:
        if key == "path":
            entry.paths = [located(path, self.folder) for path in _texts(node)]
            entry.name = entry.name or next(iter(_texts(node)), None)
        elif key == "sources" and node.is_mapping:
            entry.sources = [self.entry(item, name) for name, item in node.mapping().items()]
        elif key == "sources":
            entry.sources = [self.entry(item) for item in node.each()]
        elif key == "name":
            entry.name = node.text()
        elif key == "weight":
            entry.weight = node.number()
        elif key in _OPENING:
            entry.options[key] = _OPENING[key](node)
        elif key in _LOCATING:
            entry.options[key] = self._locations(key, node)
        elif key in _MIXING:
            entry.mixing[key] = _MIXING[key](node)
        elif step := _step(key, node):
            entry.steps.append((node, step))

    def _locations(self, key: str, node: Node) -> Any:
        folder = partial(located, folder=self.folder, is_pattern=False)
        if key == "annotations":
            is_ending = not node.is_list and node.text().startswith(".") and "/" not in node.text()
            return node.text() if is_ending else [located(path, self.folder) for path in _texts(node)]
        if key == "root" and node.is_mapping:
            return {source: folder(item.text()) for source, item in node.mapping().items()}
        return folder(node.text())


def constant_columns(node: Node) -> Step:
    columns = {name: item.value() for name, item in node.mapping().items()}
    return lambda corpus: corpus.with_columns(**columns)


def _step(key: str, node: Node) -> Step | None:
    if key == "with_columns":
        return constant_columns(node)
    if key == "filter":
        return methodcaller("filter", **_read(node, dict.fromkeys(_LIMITS, Node.number)))
    if key == "where":
        return partial(_where, {column: _condition(item) for column, item in node.mapping().items()})
    first, readers = _METHODS[key]
    if node.is_mapping:
        options = _read(node, readers)
    elif first is None:
        return methodcaller(key) if node.is_null or node.flag() else None
    else:
        options = {first: readers[first](node)}
    if first and first not in options:
        raise node.error(f"`{key}:` needs `{first}:`.")
    return methodcaller(key, **options)


def _condition(node: Node) -> Callable[[pc.Expression], pc.Expression]:
    """A value, a list of values, or limits as `min` and `max`. Values are compared as text."""
    if node.is_mapping:
        limits = _read(node, {"min": Node.number, "max": Node.number})
        least = float(limits.get("min", "-inf"))
        most = float(limits.get("max", "inf"))
        return lambda field: (field.cast(pa.float64()) >= least) & (field.cast(pa.float64()) <= most)
    texts: set[str | None] = set()
    for item in node.each():
        texts |= {None} if item.is_null else {item.text(), pa.scalar(item.value()).cast(pa.string()).as_py()}
    return lambda field: field.cast(pa.string()).isin(pa.array(list(texts), pa.string()))


def _where(conditions: Mapping[str, Callable[[pc.Expression], pc.Expression]], corpus: Corpus) -> Corpus:
    each = [condition(pc.field(corpus.view.column_named(name))) for name, condition in conditions.items()]
    return corpus.filter(reduce(and_, each)) if each else corpus
