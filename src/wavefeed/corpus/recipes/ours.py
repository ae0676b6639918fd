"""Reads wavefeed's recipes. Their keys come from the signatures of the functions that they stand for."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import and_, methodcaller
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.mix import mix
from wavefeed.corpus.recipes.entry import Entry, Open, Step, located
from wavefeed.corpus.recipes.nodes import Node
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.roles import NAMES

_Readers = Mapping[str, Callable[[Node], Any]]
_MAX_ENTRIES = 100_000  # aliases can make a few lines stand for billions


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
_BY_TYPE: dict[Any, Callable[[Node], Any]] = {
    bool: Node.flag,
    int: Node.number,
    float: Node.number,
    str: Node.text,
    Iterable[str]: _texts,
    Mapping[str, float]: _numbers_by_name,
    Mapping[Any, float]: _numbers_by_name,
}


def _readers_of(function: Callable[..., Any], *, without: Collection[str] = ()) -> _Readers:
    """Return a reader for each option of a function, by its annotation. Options that YAML cannot give have none."""
    readers = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        if name not in without and (known := [kind for kind in kinds if kind in _BY_TYPE]):
            readers[name] = _BY_TYPE[known[0]]
    return readers


_LOCATING = ("root", "annotations", "transcripts")
_NOT_FOR_A_FILE = ("path", "allow_commands", "refresh", "engine")  # only the caller of `open` may decide these
_MIXING = _readers_of(mix, without=["weights"])
_FILTERING = _readers_of(Corpus.filter)
_METHODS = {name: _readers_of(getattr(Corpus, name)) for name in ("segments", "windows", "chunks", "balance")}


@cache
def _opening(open_corpus: Open) -> _Readers:
    return {
        **_readers_of(open_corpus, without=[*_LOCATING, *_NOT_FOR_A_FILE]),
        "columns": _roles,
        "storage_options": partial(_read, readers=_STORAGE),
    }


def _roles(node: Node) -> dict[str, str | None]:
    return {role: None if name.is_null else name.text() for role, name in node.mapping([*NAMES, SEGMENTS]).items()}


_KEYS = (
    "path",
    "sources",
    "name",
    "weight",
    "filter",
    "where",
    "with_columns",
    *_METHODS,
    *_LOCATING,
    *_MIXING,
)


@dataclass
class Reader:
    """Reads one file, whose relative paths start from `folder`."""

    folder: str
    open_corpus: Open
    entries: int = 0

    def entry(self, node: Node, name: str | None = None) -> Entry:
        """Read a mapping or, as a short form, a path or a list of sources."""
        self.entries += 1
        if self.entries > _MAX_ENTRIES:
            raise node.error(f"a recipe may have at most {_MAX_ENTRIES:,} sources.")
        keys = (*_KEYS, *_opening(self.open_corpus))
        given = node.mapping(keys) if node.is_mapping else {"sources" if node.is_list else "path": node}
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
        elif key in _opening(self.open_corpus):
            entry.options[key] = _opening(self.open_corpus)[key](node)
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
        return methodcaller("filter", **_read(node, _FILTERING))
    if key == "where":
        return partial(_where, {column: _condition(item) for column, item in node.mapping().items()})
    readers = _METHODS[key]
    first = None if key == "segments" else next(iter(readers))  # the required option, which may stand alone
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
    """Read a value, a list of values, or limits as `min` and `max`. Values are compared as text."""
    if node.is_mapping:
        limits = _read(node, {"min": Node.number, "max": Node.number})
        minimum = float(limits.get("min", "-inf"))
        most = float(limits.get("max", "inf"))
        return lambda field: (field.cast(pa.float64()) >= minimum) & (field.cast(pa.float64()) <= most)
    texts: set[str | None] = set()
    for item in node.each():
        texts |= {None} if item.is_null else {item.text(), pa.scalar(item.value()).cast(pa.string()).as_py()}
    return lambda field: field.cast(pa.string()).isin(pa.array(list(texts), pa.string()))


def _where(conditions: Mapping[str, Callable[[pc.Expression], pc.Expression]], corpus: Corpus) -> Corpus:
    each = [condition(pc.field(corpus.view.column_named(name))) for name, condition in conditions.items()]
    return corpus.filter(reduce(and_, each)) if each else corpus
