"""YAML as values that know their lines. Nothing in it is constructed, so no tag can run code."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

import yaml

from wavefeed.errors import SettingError
from wavefeed.manifests.limited_yaml import check_yaml_limits

_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_INTEGER = re.compile(r"[-+]?(0|[1-9][\d_]*)")
_FRACTION = re.compile(r"[-+]?((0|[1-9]\d*)\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MAX_DEPTH = 40
_MAX_NUMBER_LENGTH = 100


@dataclass(frozen=True)
class Node:
    """A YAML value with its line, which gets a type only when it is used.

    YAML's typing would turn the language `no` into False, and the id `007` into 7.
    """

    file: str
    node: yaml.Node
    depth: int = 0

    @classmethod
    def parsed(cls, file: str, text: str) -> Self:
        try:
            check_yaml_limits(text)
            node = yaml.compose(text, yaml.CBaseLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise SettingError(
                f"{file}:{mark.line + 1}: this YAML cannot be read: {error.problem or error.context}."
            ) from None
        except (yaml.YAMLError, RecursionError) as error:
            raise SettingError(f"{file}: this is not YAML: {error}") from None
        if node is None:
            raise SettingError(f"{file}: the recipe is empty. List its corpora under `sources:`.")
        return cls(file, node)

    def __post_init__(self) -> None:
        if self.node.tag not in _PLAIN_TAGS:
            raise self.error(f"a recipe runs no code, and takes no tag such as {self.node.tag}. Write the plain value.")
        if self.depth > _MAX_DEPTH:
            raise self.error("this is nested too deeply, or contains itself.")

    @property
    def place(self) -> str:
        return f"{self.file}:{self.node.start_mark.line + 1}"

    def error(self, cause: str) -> SettingError:
        return SettingError(f"{self.place}: {cause}")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_null(self) -> bool:
        return not (self.is_mapping or self.is_list or self.node.style) and self.node.value in ("", "~", "null")

    def mapping(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        """Return the values by key, including those merged by `<<`. An unknown or repeated key is an error."""
        if not self.is_mapping:
            raise self.error("expected lines of `key: value` here.")
        merged: dict[str, Node] = {}
        direct: dict[str, Node] = {}
        for key, value in ((self._child(key), self._child(value)) for key, value in self.node.value):
            name = key.text()
            if name == "<<":
                for other in value.each():
                    merged = other.mapping(known) | merged
            elif name in direct:
                raise key.error(f"{name!r} is given twice. Keep one.")
            elif known is not None and name not in known:
                raise key.error(unknown_key(name, known))
            else:
                direct[name] = value
        return merged | direct

    def each(self) -> list["Node"]:
        """Return the items of a list, or else a list of this value."""
        return list(map(self._child, self.node.value)) if self.is_list else [self]

    def text(self) -> str:
        if self.is_mapping or self.is_list:
            raise self.error("expected one value here. Put it in quotes if it has a colon or a brace.")
        if "${" in self.node.value:
            raise self.error("a recipe does not fill in ${...}. Write the value, or pass the resolved config to open.")
        return str(self.node.value)

    def value(self) -> Any:
        """Return None, a bool or a number if the value is plainly written as one, and otherwise its text."""
        text = self.text()
        if self.is_null or self.node.style:
            return None if self.is_null else text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if len(text) > _MAX_NUMBER_LENGTH:
            return text
        if _INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        return float(text) if _FRACTION.fullmatch(text) and not text.lstrip("+-").isdecimal() else text

    def number(self) -> float:
        value = self.value()
        if type(value) not in (int, float):
            raise self.error(f"expected a number here, not {self.text()!r}.")
        return value  # type: ignore[no-any-return]

    def flag(self) -> bool:
        if self.text().lower() not in ("true", "false", "yes", "no"):
            raise self.error(f"expected true or false here, not {self.text()!r}.")
        return self.text().lower() in ("true", "yes")

    def _child(self, node: yaml.Node) -> "Node":
        return Node(self.file, node, self.depth + 1)


def unknown_key(name: str, known: Collection[str]) -> str:
    (closest,) = get_close_matches(name, known, n=1, cutoff=0)
    return f"there is no key {name!r} here. The nearest is {closest!r}. The keys are {', '.join(sorted(known))}."
