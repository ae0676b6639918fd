"""Extending a format with the columns that known layouts and `transcripts=` add to its rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.format import Format
from wavefeed.manifests.layouts.finding import tree_of
from wavefeed.manifests.layouts.known import TABLES
from wavefeed.manifests.layouts.table import TableLayout
from wavefeed.manifests.layouts.transcripts import noting_unread, transcript_files, with_transcripts
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath

_TEXT_TABLES = ("csv", "ljspeech", "json", "jsonl")
_FORMATS_WITH_NAMED_COLUMNS = (*_TEXT_TABLES, "lhotse", "shar", "nemo-tarred", "parquet", "huggingface")


def with_layouts(format: Format, name: str) -> Format:
    """Return the built-in format `name` with layouts and `transcripts=` applied, as `wavefeed.open` uses it."""

    def likely(manifest: Manifest) -> list[TableLayout]:
        """Return the layouts that may need other files. Those files must be known before any row is read."""
        is_text = manifest.layouts and name in _TEXT_TABLES
        return [
            layout
            for layout in TABLES
            if is_text and (layout.audio or layout.in_folder) and layout.may_describe(manifest)
        ]

    def sources(manifest: Manifest) -> list[AnyPath]:
        tree = tree_of(manifest) if name == "folder" else None
        beside = (file for layout in likely(manifest) for file in layout.beside(manifest))
        return [
            *format.sources(manifest),
            *(tree.sources(manifest) if tree else ()),
            *beside,
            *transcript_files(manifest),
        ]

    def listing(manifest: Manifest) -> object:
        return [
            layout.audio.listing(manifest, layout.constants(manifest)) for layout in likely(manifest) if layout.audio
        ]

    def read(manifest: Manifest) -> Iterator[Chunk]:
        chunks = format.read(manifest)
        if name == "folder" and (tree := tree_of(manifest)):
            chunks = tree.applied(manifest, chunks)
        if name in _FORMATS_WITH_NAMED_COLUMNS:
            chunks = as_known_tables(manifest, chunks)
        chunks = with_transcripts(manifest, chunks)
        return noting_unread(manifest, chunks) if name in ("folder", "tar") else chunks

    return replace(format, read=read, sources=sources, listing=listing)


def as_known_tables(manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks with every matching layout applied. A layout is tested when its columns first appear."""
    untried = list(TABLES) if manifest.layouts else []
    fitting = set()
    for chunk in chunks:
        for layout in [
            candidate for candidate in untried if chunk.lines and chunk.columns.keys() >= set(candidate.known_by)
        ]:
            untried.remove(layout)
            if layout.fits(chunk):
                fitting.add(layout)
                layout.begin(manifest)
        for layout in [
            candidate
            for candidate in TABLES
            if candidate in fitting and chunk.columns.keys() >= set(candidate.known_by)
        ]:
            chunk = layout.applied(manifest, chunk)
        yield chunk
