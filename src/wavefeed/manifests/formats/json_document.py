"""One JSON value: an array of objects, an object that holds such an array (SALMONN's), or objects by their ids."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.faults import error_at
from wavefeed.limits import DOCUMENT_CHARACTERS
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.conversations import COLUMN as MESSAGES
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.jsonl import chunk_of
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of

_SPACE = re.compile(r"\s*")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")
_FIRST_LINE_OF_ARRAY = re.compile(r"\[\s*(\{|\]|$)")  # "[", and then an object, "]" or the end of the line
_AUDIO_KEY = re.compile(r'"(audio|wav|path|file)\w*"\s*:')  # such as "wav": or "audio_filepath":
_CLOSERS = {"[": "]", "{": "}"}
_decode = json.JSONDecoder().raw_decode

Element = tuple[str | None, str]
"""An object's key, if it has one, and its text."""


class _Span(NamedTuple):
    """The bounds of a value in the document's text, and its key if it is in an object."""

    key: str | None
    start: int
    stop: int


def _recognises(manifest: Manifest) -> bool:
    first = manifest.first_line
    if not first.startswith("{"):
        return _FIRST_LINE_OF_ARRAY.match(first) is not None
    if ".jsonl" in manifest.path.suffixes and first != "{":
        return False
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):  # it goes on, in later lines or past the head
        second = manifest.head[1][1] if len(manifest.head) > 1 else ""
        return first.endswith(("{", "[")) or not second.startswith("{")
    return len(manifest.head) == 1 and _holds_rows(manifest, value)


def _holds_rows(manifest: Manifest, value: dict[str, Any]) -> bool:
    """Whether an object holds rows, and is not itself the only row of a JSON Lines file."""
    nested_names = {name for name, item in value.items() if _is_object_or_objects(item)}
    plain_names = value.keys() - nested_names
    is_row = MESSAGES in value or any(role_of(name) or name in manifest.choices.values() for name in plain_names)
    return bool(nested_names) and not is_row


def _is_object_or_objects(item: Any) -> bool:
    if isinstance(item, list) and item:
        return isinstance(item[0], dict)
    return isinstance(item, dict)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    for numbers, elements in in_chunks(objects(manifest)):
        texts = [text if key is None else _with_id(key, text) for key, text in elements]
        yield chunk_of(manifest, numbers, texts)


def _with_id(key: str, text: str) -> str:
    """An object's text with `key` as its id. The key comes first, so that an id of the object's own takes its place."""
    if not text.startswith("{"):
        return text
    comma = "," if text[1:-1].strip() else ""
    return '{"id": ' + json.dumps(key) + comma + text[1:]


def objects(manifest: Manifest) -> Iterator[tuple[int, Element]]:
    """Each row's object, with the line that it begins on."""
    text = manifest.whole_text(DOCUMENT_CHARACTERS)
    line = 1
    counted_to = 0
    try:
        for key, start, stop in _row_spans(manifest, text):
            line += text.count("\n", counted_to, start)
            counted_to = start
            yield line, (key, text[start:stop])
    except json.JSONDecodeError as error:
        raise _bad_json(manifest, error.lineno, error.msg) from None
    except (ValueError, RecursionError) as error:
        raise _bad_json(manifest, line, str(error)) from None


def _bad_json(manifest: Manifest, line: int, reason: str) -> Error:
    remedy = "The file must hold an array of objects, objects by their ids, or one object on each line."
    return error_at(manifest.path, line, f"bad JSON: {reason}. {remedy}")


def _row_spans(manifest: Manifest, text: str) -> Iterator[_Span]:
    """The rows of the document: those of an array, the document as one row, or the objects that it holds by id."""
    start = _past_space(text, 0)
    if not text.startswith("{", start):
        return _members(text, start, last=True)
    members = list(_members(text, start, last=True))
    one_row = iter([_Span(None, start, len(text.rstrip()))])
    names_audio = any(role_of(member.key or "") == "audio" and text.startswith('"', member.start) for member in members)
    if names_audio:
        return one_row
    array = _array_of_rows(manifest, text, members)
    if array is not None:
        return _members(text, array.start, last=False)
    if any(text.startswith("{", member.start) for member in members):
        return iter(members)
    if any(role_of(member.key or "") for member in members):
        return one_row
    raise json.JSONDecodeError("It holds no objects that could be rows", text, start)


def _array_of_rows(manifest: Manifest, text: str, members: list[_Span]) -> _Span | None:
    """The only member that is an array of objects, or of several, the only one that names audio."""
    arrays = {member.key: member for member in members if _ARRAY_OF_OBJECTS.match(text, member.start)}
    if len(arrays) <= 1:
        return next(iter(arrays.values()), None)
    with_audio = [array for array in arrays.values() if _AUDIO_KEY.search(text, array.start, array.stop)]
    if len(with_audio) != 1:
        raise Error(f"{manifest.path}: it holds several lists of rows: {list(arrays)}. Save one alone.")
    return with_audio[0]


def _members(text: str, offset: int, *, last: bool) -> Iterator[_Span]:
    """The span of each value in the array or object at `offset`. With `last`, nothing may follow it."""
    closer = _CLOSERS.get(text[offset : offset + 1])
    if closer is None:
        raise json.JSONDecodeError("Expecting '[' or '{'", text, offset)
    offset = _past_space(text, offset + 1)
    while not text.startswith(closer, offset):
        key = None
        if closer == "}":
            key, offset = _key_at(text, offset)
        _, end = _decode(text, offset)
        yield _Span(key, offset, end)
        offset = _past_space(text, end)
        if text.startswith(",", offset):
            offset = _past_space(text, offset + 1)
        elif not text.startswith(closer, offset):
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, offset)
    rest = _past_space(text, offset + 1)
    if last and rest < len(text):
        raise json.JSONDecodeError("More follows the first value", text, rest)


def _key_at(text: str, offset: int) -> tuple[str, int]:
    """The key that begins at `offset`, and the offset of its value."""
    key, end = _decode(text, offset)
    colon = _past_space(text, end)
    if not isinstance(key, str) or not text.startswith(":", colon):
        raise json.JSONDecodeError("Expecting a name and ':'", text, offset)
    return key, _past_space(text, colon + 1)


def _past_space(text: str, offset: int) -> int:
    return offset + len(_SPACE.match(text, offset)[0])  # type: ignore[index]  # it always matches


FORMAT = Format(_read, _recognises)
