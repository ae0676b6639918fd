"""The output of `wavefeed prepare` and `wavefeed pack`. Users keep these folders, so every version must open."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import GROUP, Chunk, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import jsonl
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.addresses import is_web
from wavefeed.storage.paths import AnyPath, address_of, files_under

VERSION = 2
STATE, ROWS, FAILED = "wavefeed.json", "rows.jsonl", "failed.jsonl"
_SHARD = re.compile(r"shard-\d{6,}\.tar")


def read_state(path: AnyPath) -> dict[str, Any]:
    """Return the content of a wavefeed.json. Raise an error if this release does not know its version."""
    try:
        with path.open("rb") as file:
            state: dict[str, Any] = json.load(file)
        version = state["version"]
        state["finished"] = bool(state["finished"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"{path} is damaged, or is not wavefeed's ({error}). Copy it again.") from None
    if version not in (1, VERSION):
        raise Error(f"{path} has format version {version!r}, which is not {VERSION}. Upgrade wavefeed.")
    return state


def check_finished(shards: Sequence[AnyPath]) -> None:
    """Raise an error if the shards belong to an unfinished job. This is for shards opened without their rows.jsonl."""
    ours = {str(shard.parent): shard.with_name(STATE) for shard in shards if _SHARD.fullmatch(shard.name)}
    for state in ours.values():
        if state.is_file():
            _finished_state(state)


def _finished_state(path: AnyPath) -> dict[str, Any]:
    state = read_state(path)
    if not state["finished"]:
        raise Error(f"{path.parent} is unfinished. Run the same `wavefeed {state['job']}` again to resume it.")
    return state


def is_truncated(state: dict[str, Any], count: int, last_id: object) -> bool:
    """Return whether a rows.jsonl with `count` rows is truncated. If the last row is still there, it was edited."""
    return bool(count < state["rows"] and (last_id is None or last_id != state.get("last_id")))


def _recognises(manifest: Manifest) -> bool:
    return manifest.path.name == STATE or (manifest.path.name == ROWS and bool(manifest.beside(STATE)))


def _sources(manifest: Manifest) -> list[AnyPath]:
    _finished_state(manifest.path.with_name(STATE))
    return [manifest.path.with_name(name) for name in (ROWS, STATE)]


def _shards(manifest: Manifest) -> list[AnyPath]:
    """Return the tar files in the output folder. A folder on a web server cannot be listed, and gives none."""
    folder = manifest.path.parent
    files = {} if is_web(address_of(folder)) else files_under(folder, deep=False)
    return [path for name, path in files.items() if name.endswith(".tar")]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    state = _finished_state(manifest.path.with_name(STATE))
    rows = manifest.path.with_name(ROWS)
    manifest.title = str(rows)
    manifest.is_stored = True
    manifest.prepared = state["prepared"]
    in_shards = state["job"] == "pack" and not state["settings"]["to"]
    groups = manifest.shard_groups()
    count = 0
    last_id = None
    for chunk in jsonl.read(manifest, rows):
        count += len(chunk.lines)
        last_id = next(iter(listed(chunk.columns.get("id", [])[-1:])), last_id)
        if in_shards:
            chunk = replace(chunk, columns=chunk.columns | {GROUP: [next(groups) for _ in chunk.lines]})
        yield chunk
    if (lost := state["rows"] - count - manifest.skipped) > 0:
        if is_truncated(state, count, last_id) and not manifest.skip:
            raise Error(
                f"{rows} was written with {state['rows']:,} rows, and now has {count:,}. Copy it again, or run the "
                'same job again. If lines were removed on purpose, pass on_error="skip".'
            )
        manifest.notes.append(f"{rows} was written with {state['rows']:,} rows, of which {lost:,} are no longer there.")
    if failed := state["failed"]:
        manifest.failed_rows = f"Rows that failed, and are left out: {failed:,}. See {rows.with_name(FAILED)}."


FORMAT = Format(_read, _recognises, _sources, names_in_folder=(STATE,), shards=_shards)
