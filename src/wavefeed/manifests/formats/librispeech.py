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
    unused_clips = {name.rpartition(".")[0]: name for name in manifest.files if name.lower().endswith(AUDIO_SUFFIXES)}
    number = 0
    for name, file in _transcripts(manifest).items():
        folder = name.removesuffix(file.name)
        for line, content in manifest.lines(file):
            key, *rest = content.split(maxsplit=1)
            clip = unused_clips.pop(folder + key, None)
            if clip is None:
                manifest.report_bad_row(
                    line,
                    "no audio file in this folder has this name, or an earlier line has this id. "
                    "Add the file, or remove the line.",
                    file,
                    row_id=key,
                )
                continue
            number += 1
            text = rest[0] if rest else ""
            speaker, chapter = _speaker_and_chapter(key)
            yield number, {"id": key, "audio": clip, "text": text, "speaker": speaker, "chapter": chapter}
    manifest.drop_or_raise("clips without text", sorted(unused_clips.values()))


def _speaker_and_chapter(key: str) -> tuple[str, str | None]:
    """Return the first two parts of an id, which is SPEAKER-CHAPTER-UTTERANCE."""
    speaker, *rest = key.split("-")
    chapter = rest[0] if rest else None
    return speaker, chapter


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _sources(manifest: Manifest) -> list[AnyPath]:
    return list(_transcripts(manifest).values())


FORMAT = Format(_read, sources=_sources)
