"""One JSON value: an array of objects, an object that holds such an array (SALMONN's), or objects by their ids."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.manifests import conversations
from wavefeed.manifests.chunk import CHUNK_ROWS, Chunk
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.jsonl import chunk_of
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.json_scanner import JsonScanner
from wavefeed.manifests.roles import role_of

_FIRST_LINE_OF_ARRAY = re.compile(r"\[\s*(\{|\]|$)")  # "[", and then an object, "]" or the end of the line
_AUDIO_KEY = re.compile(r'"(audio|wav|path|file)\w*"\s*:')  # such as "wav": or "audio_filepath":
_CHUNK_CHARACTERS = 1 << 22

_KeyAndText = tuple[str | None, str]
"""An object's key, if it has one, and its JSON text."""


class _Member(NamedTuple):
    """A description of one value of the document's top-level object."""

    key: str
    opener: str
    """The value's first character."""
    has_objects: bool = False
    """Whether the value is an array that begins with an object."""
    names_audio: bool = False


def _recognises(manifest: Manifest) -> bool:
    first = manifest.first_line
    if not first.startswith("{"):
        return _FIRST_LINE_OF_ARRAY.match(first) is not None
    if ".jsonl" in manifest.path.suffixes and first != "{":
        return False
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):  # the value continues on later lines, or after the head
        second = manifest.head[1][1] if len(manifest.head) > 1 else ""
        return first.endswith(("{", "[")) or not second.startswith("{")
    return len(manifest.head) == 1 and _holds_rows(manifest, value)


def _holds_rows(manifest: Manifest, value: dict[str, Any]) -> bool:
    """Return whether an object holds rows, and is not itself the only row of a JSON Lines file."""
    nested_names = {name for name, item in value.items() if _is_object_or_objects(item)}
    scalar_names = value.keys() - nested_names
    is_row = conversations.may_hold_conversation(value) or any(
        role_of(name) or name in manifest.choices.values() for name in scalar_names
    )
    is_known = any(value.keys() >= set(header.names) for header in manifest.known_headers)
    return bool(nested_names) and not is_row and not is_known


def _is_object_or_objects(item: Any) -> bool:
    if isinstance(item, list) and item:
        return isinstance(item[0], dict)
    return isinstance(item, dict)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    numbers = []
    texts = []
    characters = 0
    for number, (key, text) in objects(manifest):
        numbers.append(number)
        texts.append(text if key is None else _with_id(key, text))
        characters += len(text)
        if len(texts) == CHUNK_ROWS or characters > _CHUNK_CHARACTERS:
            yield chunk_of(manifest, numbers, texts)
            numbers = []
            texts = []
            characters = 0
    yield chunk_of(manifest, numbers, texts)


def _with_id(key: str, text: str) -> str:
    """Return an object's text with `key` as its id. The key comes first, so an id in the object overrides it."""
    if not text.startswith("{"):
        return text
    comma = "," if text[1:-1].strip() else ""
    return '{"id": ' + json.dumps(key) + comma + text[1:]


def objects(manifest: Manifest) -> Iterator[tuple[int, _KeyAndText]]:
    """Yield each row's object, with the number of its first line. The whole file is never in memory.

    The rows are the items of an array, the objects that the document holds by id, or the document itself.
    """
    document = JsonScanner(manifest)
    if document.next_character() != "{":
        yield from _values(document)
    else:
        members = _scan_members(JsonScanner(manifest))
        names_audio = any(role_of(member.key) == "audio" and member.opener == '"' for member in members.others)
        array = None if names_audio else _array_of_rows(manifest, members.others)
        if array is not None:
            yield from _values_under(document, array.key)
        elif members.has_objects and not names_audio:
            yield from _values(document)
        elif any(role_of(member.key) for member in members.others):
            yield document.line, (None, document.value())
        else:
            raise document.syntax_error("It holds no objects that could be rows")
    document.expect_end()


def _values(document: JsonScanner) -> Iterator[tuple[int, _KeyAndText]]:
    return ((document.line, (key, document.value())) for key in document.members())


def _values_under(document: JsonScanner, wanted: str) -> Iterator[tuple[int, _KeyAndText]]:
    for key in document.members():
        if document.next_character() != "[":
            document.value()
        else:
            yield from (value for value in _values(document) if key == wanted)


class _Members(NamedTuple):
    has_objects: bool
    others: list[_Member]
    """The values that are not objects."""


def _scan_members(document: JsonScanner) -> _Members:
    """Scan the document's top-level object once, to find where the rows are."""
    has_objects = False
    others = []
    for key in document.members():
        member = _Member(key or "", document.next_character())
        if member.opener == "[":
            for position, (_, (_, text)) in enumerate(_values(document)):
                member = member._replace(
                    has_objects=member.has_objects or (position == 0 and text.startswith("{")),
                    names_audio=member.names_audio or _AUDIO_KEY.search(text) is not None,
                )
        else:
            document.value()
        if member.opener == "{":
            has_objects = True
        else:
            others.append(member)
    document.expect_end()
    return _Members(has_objects, others)


def _array_of_rows(manifest: Manifest, members: list[_Member]) -> _Member | None:
    """Return the only member that is an array of objects. If there are several, return the one that names audio."""
    arrays = [member for member in members if member.has_objects]
    if len(arrays) <= 1:
        return next(iter(arrays), None)
    with_audio = [array for array in arrays if array.names_audio]
    if len(with_audio) != 1:
        raise Error(
            f"{manifest.path}: the file holds several lists of rows: {[array.key for array in arrays]}. "
            "Save the list that you want as a separate file."
        )
    return with_audio[0]


FORMAT = Format(_read, _recognises)
