"""One JSON value: an array of objects, an object that holds such an array (SALMONN's), or objects by their ids."""

import json
import re
from collections.abc import Iterator

from wavefeed.errors import Error
from wavefeed.limits import DOCUMENT_CHARACTERS
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.conversations import COLUMN as MESSAGES
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.jsonl import chunk_of
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of

_SPACE = re.compile(r"\s*")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")
_AUDIO_KEY = re.compile(r'"(audio|wav|path|file)\w*"\s*:')
_decode = json.JSONDecoder().raw_decode

Element = tuple[str | None, str]
"""An object's key, if it has one, and its text."""


def _recognises(manifest: Manifest) -> bool:
    first = manifest.first_line
    if not first.startswith("{"):
        return re.match(r"\[\s*(\{|\]|$)", first) is not None
    if ".jsonl" in manifest.path.suffixes and first != "{":
        return False
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):  # it goes on, in later lines or past the head
        following = [line for _, line in manifest.head[1:2]]
        return first.endswith(("{", "[")) or not any(line.startswith("{") for line in following)
    nested = [
        name
        for name, item in value.items()
        if isinstance(item, dict) or (isinstance(item, list) and item and isinstance(item[0], dict))
    ]
    is_row = MESSAGES in value or any(
        role_of(name) or name in manifest.choices.values() for name in value.keys() - nested
    )
    return len(manifest.head) == 1 and bool(nested) and not is_row


def _read(manifest: Manifest) -> Iterator[Chunk]:
    for numbers, elements in in_chunks(objects(manifest)):
        yield chunk_of(manifest, numbers, [text if key is None else _with_id(key, text) for key, text in elements])


def _with_id(key: str, text: str) -> str:
    """The key comes first, so that an id of the object's own takes its place."""
    if not text.startswith("{"):
        return text
    return f'{{"id": {json.dumps(key)}{"," if text[1:-1].strip() else ""}{text[1:]}'


def objects(manifest: Manifest) -> Iterator[tuple[int, Element]]:
    """Each row's object, with the line that it begins on."""
    text = manifest.whole_text(DOCUMENT_CHARACTERS)
    line, counted = 1, 0
    try:
        for key, start, stop in _rows(manifest, text):
            line, counted = line + text.count("\n", counted, start), start
            yield line, (key, text[start:stop])
    except (ValueError, RecursionError) as error:
        raise Error(
            f"{manifest.path}:{getattr(error, 'lineno', line)}: bad JSON: {getattr(error, 'msg', error)}. The file "
            "must hold an array of objects, objects by their ids, or one object on each line."
        ) from None


def _rows(manifest: Manifest, text: str) -> Iterator[tuple[str | None, int, int]]:
    start = _past_space(text, 0)
    if not text.startswith("{", start):
        return _members(text, start, last=True)
    members = list(_members(text, start, last=True))
    one_row = iter([(None, start, len(text.rstrip()))])
    if any(role_of(key or "") == "audio" and text.startswith('"', at) for key, at, _ in members):
        return one_row
    if arrays := {key: (at, stop) for key, at, stop in members if _ARRAY_OF_OBJECTS.match(text, at)}:
        with_audio = [bounds for bounds in arrays.values() if _AUDIO_KEY.search(text, *bounds)]
        if len(arrays) > 1 and len(with_audio) != 1:
            raise Error(f"{manifest.path}: it holds several lists of rows: {list(arrays)}. Save one alone.")
        return _members(text, (with_audio or list(arrays.values()))[0][0], last=False)
    if not any(text.startswith("{", at) for _, at, _ in members):
        if not any(role_of(key or "") for key, _, _ in members):
            raise json.JSONDecodeError("It holds no objects that could be rows", text, start)
        return one_row
    return iter(members)


def _members(text: str, offset: int, *, last: bool) -> Iterator[tuple[str | None, int, int]]:
    """The key and the bounds of each value in the array or object at `offset`. With `last`, nothing may follow it."""
    closer = {"[": "]", "{": "}"}.get(text[offset : offset + 1])
    if closer is None:
        raise json.JSONDecodeError("Expecting '[' or '{'", text, offset)
    offset, key = _past_space(text, offset + 1), None
    while not text.startswith(closer, offset):
        if closer == "}":
            key, end = _decode(text, offset)
            if not isinstance(key, str) or not text.startswith(":", end := _past_space(text, end)):
                raise json.JSONDecodeError("Expecting a name and ':'", text, offset)
            offset = _past_space(text, end + 1)
        end = _decode(text, offset)[1]
        yield key, offset, end
        offset = _past_space(text, end)
        if text.startswith(",", offset):
            offset = _past_space(text, offset + 1)
        elif not text.startswith(closer, offset):
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, offset)
    if last and (rest := _past_space(text, offset + 1)) < len(text):
        raise json.JSONDecodeError("More follows the first value", text, rest)


def _past_space(text: str, offset: int) -> int:
    return offset + len(_SPACE.match(text, offset)[0])  # type: ignore[index]  # it always matches


FORMAT = Format(_read, _recognises)
