"""One JSON array of objects, as captioning corpora such as FUTGA's have."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from wavefeed.corpus.formats.jsonl import chunk_of
from wavefeed.corpus.manifest import CHUNK_ROWS, Chunk, Format, Manifest
from wavefeed.errors import Error

_SPACE = re.compile(r"\s*")


def _recognises(path: Path, first_line: str) -> bool:
    return re.match(r"\[\s*(\{|\]|$)", first_line) is not None


def _read(manifest: Manifest) -> Iterator[Chunk]:
    objects = _objects(manifest)
    while chunk := list(islice(objects, CHUNK_ROWS)):
        yield chunk_of(manifest, [number for number, _ in chunk], [text for _, text in chunk])


def _objects(manifest: Manifest) -> Iterator[tuple[int, str]]:
    """The text of each element, with the line that it begins on."""
    numbered = list(manifest.lines())
    text, decode = "\n".join(line for _, line in numbered), json.JSONDecoder().raw_decode

    def past_space(offset: int) -> int:
        return offset + len(_SPACE.match(text, offset)[0])  # type: ignore[index]  # it always matches

    line, counted, offset = 0, 0, past_space(1)
    try:
        if not text.startswith("["):
            raise json.JSONDecodeError("Expecting '['", text, 0)
        while not text.startswith("]", offset):
            end = decode(text, offset)[1]
            line, counted = line + text.count("\n", counted, offset), offset
            yield numbered[line][0], text[offset:end]
            offset = past_space(end)
            if text.startswith(",", offset):
                offset = past_space(offset + 1)
            elif not text.startswith("]", offset):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, offset)
        if offset + 1 < len(text):
            raise json.JSONDecodeError("More follows the array", text, past_space(offset + 1))
    except (ValueError, RecursionError) as error:
        number = numbered[getattr(error, "lineno", line + 1) - 1][0] if numbered else 1
        cause = getattr(error, "msg", error)
        raise Error(f"{manifest.path}:{number}: bad JSON: {cause}. The file must hold one array of objects.") from None


FORMAT = Format(_recognises, _read)
