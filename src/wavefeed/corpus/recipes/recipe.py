"""Recognises a recipe, and opens it."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.recipes import nemo, ours
from wavefeed.corpus.recipes.entry import Open
from wavefeed.corpus.recipes.nodes import Node
from wavefeed.errors import SettingError, is_list
from wavefeed.opening.sources import Options
from wavefeed.storage.access import Access
from wavefeed.storage.paths import address_of, path_of

_SUFFIXES = (".yaml", ".yml")
_LIST_OF_SEGMENTS = re.compile(r"- (?=.*\bwav:)(?=.*\boffset:)")  # as MuST-C has
_being_opened: ContextVar[tuple[str, ...]] = ContextVar("being_opened", default=())


def is_recipe(given: Any, options: Mapping[str, Any], access: Access) -> bool:
    """Return whether `wavefeed.open` was given a recipe's path, or its content as a dict or from Hydra."""
    if isinstance(given, Mapping):
        return "input_cfg" in given or ("sources" in given and "audio" not in given and "id" not in given)
    if is_list(given):
        return (
            len(given) > 0
            and isinstance(given[0], Mapping)
            and "type" in given[0]
            and any(key in given[0] for key in nemo.PATH_KEYS)
        )
    if not isinstance(given, str | os.PathLike) or options["format"] is not None:
        return False
    if not os.fspath(given).partition("?")[0].lower().endswith(_SUFFIXES):
        return False
    path = path_of(given, access)
    if not path.is_file():
        return False
    head = " ".join(line for _, line in Options(access, encoding=options["encoding"]).manifest(path).head)
    return not _LIST_OF_SEGMENTS.match(head)


def opened_recipe(given: Any, options: dict[str, Any], access: Access, open_corpus: Open) -> Corpus:
    """Open a recipe. `options` are the arguments of `wavefeed.open`, which a source can override."""
    parse = partial(_parsed, encoding=options["encoding"], access=access)
    if isinstance(given, str | os.PathLike):
        node, folder = parse(given)
    else:
        node = Node.parsed("the recipe", yaml.safe_dump(_plain(given), sort_keys=False, allow_unicode=True))
        folder = os.getcwd()
    identity = (
        node.file
        if isinstance(given, Mapping) or is_list(given)
        else os.path.realpath(address_of(path_of(given, access)))
    )
    if identity in _being_opened.get():
        raise SettingError(f"{node.file} is among its own sources. Remove that source.")
    part = nemo.training_part(node)
    entry = nemo.Reader(folder, parse).whole(part) if part else ours.Reader(folder, open_corpus).entry(node)
    token = _being_opened.set((*_being_opened.get(), identity))
    try:
        view = entry.opened(open_corpus, options).view
    finally:
        _being_opened.reset(token)
    return Corpus(view.over(table.with_origin(files=(*table.origin.files, Path(identity))) for table in view.tables))


def _parsed(given: str | os.PathLike[str], encoding: str, access: Access) -> tuple[Node, str]:
    """Return a recipe file's content and its folder."""
    manifest = Options(access, encoding=encoding).manifest(path_of(given, access))
    if not manifest.path.is_file():
        raise SettingError(f"{manifest.path}: no such file. Correct the path in the recipe.")
    home = manifest.path.parent
    text = "".join(passage for _, passage in manifest.passages())
    return Node.parsed(manifest.name, text), str(home.absolute()) if isinstance(home, Path) else address_of(home)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if is_list(value):
        return list(map(_plain, value))
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise SettingError(f"a recipe holds plain values, not {type(value).__name__}.")
