"""An extension of Griffe, which reads the docstrings for the API reference."""

import re
from typing import Any

import griffe

_SHARED = re.compile(r"^( +)(\w+(?:, \w+)+): (.*(?:\n\1 +.*)*)", re.MULTILINE)


class SharedArguments(griffe.Extension):
    """Our docstrings may describe several arguments at once, as in `rank, world_size: ...`. Each gets the text."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        def apart(shared: re.Match[str]) -> str:
            return "\n".join(f"{shared[1]}{name}: {shared[3]}" for name in shared[2].split(", "))

        if obj.docstring:
            obj.docstring.value = _SHARED.sub(apart, obj.docstring.value)
