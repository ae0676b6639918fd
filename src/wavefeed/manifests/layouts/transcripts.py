"""Reading and detecting transcripts that are stored separately from the audio, in a corpus without a known layout."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.annotations.files import TEXTS, UNREAD, format_of, is_annotation, stems_and_endings
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, listed
from wavefeed.manifests.layouts.labels import Labels, one_transcript, transcript_lines
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.header import find_header
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES, without_audio_suffix
from wavefeed.storage.paths import AnyPath, address_of, files_under

_PLAIN_SUFFIXES = (*(f".{suffix}" for suffix in TEXTS), ".trn", ".trans")
_LIST_SUFFIXES = (*_PLAIN_SUFFIXES, ".tsv", ".csv", ".xlsx", ".json", ".jsonl", ".list", ".data", "")
_NO_TRANSCRIPTS = re.compile(r"readme|licen[sc]e|annotations$|speaker|utt2|spk|segments|dur", re.IGNORECASE)
_TRIED_FILES = 24
_TRIED_LINES = 50
_SEPARATORS = re.compile(r"[\s|,;\"()]+")


@cached_per_manifest
def transcript_files(manifest: Manifest) -> list[AnyPath]:
    """Return the files that `transcripts=` stands for."""
    given = manifest.transcripts
    if given is None:
        return []
    if not given.exists():
        raise SettingError(f"{given}: no such file or folder.")
    if not given.is_dir():
        return [given]
    return [file for name, file in files_under(given).items() if name.lower().endswith(_PLAIN_SUFFIXES)]


def with_transcripts(manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the rows with the text from `transcripts=`, matched by id or by the name of the audio file."""
    if manifest.transcripts is None:
        yield from chunks
        return
    labels = _labels(manifest, manifest.transcripts)
    owners: dict[str, str] = {}
    without_text = []
    for chunk in chunks:
        texts = []
        for names in _names_in(chunk):
            key = next((name for name in names if name in labels), None)
            if key is None:
                without_text.append(names[0])
            elif owners.setdefault(key, names[0]) != names[0]:
                raise Error(
                    f"{manifest.transcripts}: {key!r} could be {owners[key]} or {names[0]}. "
                    "Open the folders of these files separately."
                )
            texts.append((labels[key] or {}).get("text") if key else None)
        yield chunk.with_columns({"text": texts})
    is_for_these_alone = address_of(manifest.transcripts).startswith(f"{address_of(manifest.home).rstrip('/')}/")
    drop = manifest.drop_or_raise if is_for_these_alone and manifest.files else manifest.note_dropped
    drop("transcripts whose audio is not there", sorted(labels.keys() - owners.keys()))
    if without_text:
        manifest.notes.append(
            f"{manifest.name}: rows without a transcript: {len(without_text):,}, such as {without_text[0]!r}. "
            "Use corpus.filter(min_chars=1) to drop them."
        )


def _labels(manifest: Manifest, given: AnyPath) -> Labels:
    labels: Labels = {}
    read = one_transcript if given.is_dir() else transcript_lines
    for file in transcript_files(manifest):
        for name, columns in read(manifest, file).items():
            if labels.setdefault(without_audio_suffix(name), columns) is not columns:
                raise Error(f"{given}: it holds two transcripts for {name!r}. Keep only one of them.")
    return labels


def _names_in(chunk: Chunk) -> Iterator[list[str]]:
    """Yield the names that a transcript may use for each row: the id, the audio path, and the last part of each."""
    columns = [listed(values) for name, values in chunk.columns.items() if role_of(name) in ("id", "audio")]
    for values in zip(*columns, strict=True):
        paths = [without_audio_suffix(str(value)) for value in values if value is not None]
        yield [*paths, *(path.rpartition("/")[2] for path in paths)] or [""]


def noting_unread(manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks unchanged. If no row has text, look for files that seem to hold it, and record an error."""
    has_text = bool(manifest.known_as) or "text" in manifest.choices or manifest.annotation_ending is None
    names: set[str] = set()
    for chunk in chunks:
        has_text = has_text or any(name == SEGMENTS or role_of(name) == "text" for name in chunk.columns)
        if not has_text:
            names.update(row_names[-1] for row_names in _names_in(chunk))
            names.update(without_audio_suffix(str(key)).rpartition("/")[2] for key in listed(chunk.columns["id"]))
        yield chunk
    if not has_text and (advice := _advice(manifest, names)):
        manifest.unread_transcripts = (
            f"its rows have no text, but {advice} If you need no text, pass columns={{'text': None}}."
        )


def _advice(manifest: Manifest, names: set[str]) -> str | None:
    """Return a message that says which file holds the text of these clips and how to read it, or None."""
    files = manifest.files or manifest.files_in(manifest.home)
    others = {name: file for name, file in files.items() if not name.lower().endswith((*AUDIO_SUFFIXES, ".tar"))}
    for name, file in others.items():
        if file.name.startswith("cuts.") and manifest.parts[0].name.startswith("recording."):
            return f"they are part of a Shar, whose cuts hold the text. Open its folder, {manifest.home}."
        if format_of(name) in UNREAD and not names.isdisjoint(stem for stem, _ in stems_and_endings(file.name)):
            return (
                f"{file} may hold it, in a format that is not supported. Export such files as TextGrid, SRT or WebVTT."
            )
        is_plain = name.lower().endswith(_PLAIN_SUFFIXES)
        if (is_plain or is_annotation(name)) and file.name.removesuffix(file.suffix) in names and "/" in name:
            folder = str(manifest.home / name.partition("/")[0])
            option = "transcripts" if is_plain else "annotations"
            return f'{file} has the name of one of the audio files. Pass {option}="{folder}".'
    lists = (file for file in others.values() if file.suffix.lower() in _LIST_SUFFIXES or is_annotation(file.name))
    tried = [
        file for file in lists if not _NO_TRANSCRIPTS.search(file.name) and file.name.partition(".")[0] not in names
    ]
    return next(filter(None, map(partial(_advice_for_list, manifest, names), tried[:_TRIED_FILES])), None)


def _advice_for_list(manifest: Manifest, names: set[str], file: AnyPath) -> str | None:
    listing = manifest.of_file(file)
    with suppress(Error):  # the file is not text
        lines = [line for _, line in listing.head[:_TRIED_LINES]]
        described = [line for line in lines if _describes_a_clip(line, names)]
        if described and is_annotation(file.name):
            return f'{file} names their audio files. Pass annotations="{file}".'
        if described and (listing.first_line.startswith(("{", "[")) or find_header(listing)):
            if any(role_of(word.strip(":")) == "text" for line in lines for word in _SEPARATORS.split(line)):
                return f"{file} lists them with text. Open that file, with root= if its paths start from elsewhere."
        elif any(_is_transcript_line(line, names) for line in described):
            return f'{file} lists them with transcripts. Pass transcripts="{file}".'
    return None


def _describes_a_clip(line: str, names: set[str]) -> bool:
    return any(without_audio_suffix(word).rpartition("/")[2] in names for word in _SEPARATORS.split(line))


def _is_transcript_line(line: str, names: set[str]) -> bool:
    """Return whether a clip's name is followed by a transcript, and not by one label, a number or another clip."""
    key, *rest = re.split(r"[\s|]+", line, maxsplit=1)
    text = "".join(rest)
    words = [word for word in text.split() if word.strip(".,!?").isalpha()]
    is_speech = len(words) > 1 or not text.isascii()
    return is_speech and _describes_a_clip(key, names) and not text.lower().endswith(AUDIO_SUFFIXES)
