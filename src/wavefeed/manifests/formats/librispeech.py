"""LibriSpeech's tree: SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt, with an id and a transcript on each line."""

from collections.abc import Iterator
from typing import Any

from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath


def _transcripts(manifest: Manifest) -> dict[str, AnyPath]:
    return {name: file for name, file in manifest.files.items() if name.endswith(".trans.txt")}


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    clips = {name.rpartition(".")[0]: name for name in manifest.files if name.lower().endswith(AUDIO_SUFFIXES)}
    number = 0
    for name, file in _transcripts(manifest).items():
        for line, content in manifest.lines(file):
            key, *text = content.split(maxsplit=1)
            if (clip := clips.pop(name.removesuffix(file.name) + key, None)) is None:
                manifest.fault(
                    line, f"row {key!r}: no audio beside it has this name, or an earlier line took it.", file
                )
                continue
            number += 1
            speaker, chapter, *_ = *key.split("-"), None
            yield number, {"id": key, "audio": clip, "text": "".join(text), "speaker": speaker, "chapter": chapter}
    if clips:
        manifest.notes.append(
            f"{manifest.path}: clips without text are left out: {len(clips):,}, such as {min(clips.values())}."
        )


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


FORMAT = Format(_read, sources=lambda manifest: list(_transcripts(manifest).values()))
