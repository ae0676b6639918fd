"""Audio files, in a folder or by a glob, each perhaps with a transcript or JSON of the same name."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.manifests.readers.sidecars import TEXTS, BadSidecar, columns_from
from wavefeed.storage.addresses import AUDIO_SUFFIXES, is_web
from wavefeed.storage.paths import AnyPath, address_of, files_under
from wavefeed.workers.threads import in_threads

Clip = tuple[str, str, dict[str, AnyPath]]
"""Its id, its location, and its sidecars by their suffixes."""


@found_once
def _clips(manifest: Manifest) -> list[Clip]:
    files, names = manifest.files, {name: name for name in manifest.files if name.lower().endswith(AUDIO_SUFFIXES)}
    if not files:  # given one by one
        addresses = list(map(address_of, manifest.parts))
        folders = {address_of(path.parent): path.parent for path in manifest.parts if not is_web(address_of(path))}
        files = {
            address_of(path): path for folder in folders.values() for path in files_under(folder, deep=False).values()
        }
        bare = [address.partition("?")[0] if is_web(address) else address for address in addresses]
        pairs = zip(min(bare).split("/")[:-1], max(bare).split("/")[:-1], strict=False)
        shared = sum(len(one) + 1 for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        names = {address: name[shared:] for address, name in zip(addresses, bare, strict=True)}
    clips = []
    for location, name in names.items():
        stem = location.rpartition(".")[0]
        beside = {
            suffix: files.get(f"{stem}.{suffix}") or files.get(f"{location}.{suffix}") for suffix in (*TEXTS, "json")
        }
        clips.append((name, location, {suffix: file for suffix, file in beside.items() if file}))
    return clips


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    clips = _clips(manifest)
    contents = in_threads(lambda clip: {suffix: _content(file) for suffix, file in clip[2].items()}, clips)
    for number, ((name, location, _), own) in enumerate(zip(clips, contents, strict=True), 1):
        try:
            yield number, columns_from(manifest, own) | {"id": name, "audio": location}
        except BadSidecar as cause:
            manifest.fault(number, f"row {name!r}: {cause}")


def _content(file: AnyPath) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read()
    except OSError as error:
        raise Error(f"{file}: cannot be read: {error.strerror}.") from None


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [file for _, _, sidecars in _clips(manifest) for file in sidecars.values()]


FORMAT = Format(_read, sources=_sources, suffixes=AUDIO_SUFFIXES)
