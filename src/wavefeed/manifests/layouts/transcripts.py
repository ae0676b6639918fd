"""Transcripts that lie apart from their audio, in a layout that is not known: reading them, and noticing them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.annotations.files import TEXTS, UNREAD, format_of, is_annotation, splits_of
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, listed
from wavefeed.manifests.layouts.labels import Labels, one_transcript, transcript_lines
from wavefeed.manifests.manifest import Manifest, found_once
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


@found_once
def transcript_files(manifest: Manifest) -> list[AnyPath]:
    """The files that `transcripts=` stands for."""
    given = manifest.transcripts
    if given is None:
        return []
    if not given.exists():
        raise SettingError(f"{given}: no such file or folder.")
    if not given.is_dir():
        return [given]
    return [file for name, file in files_under(given).items() if name.lower().endswith(_PLAIN_SUFFIXES)]


def with_transcripts(manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The rows with the text of `transcripts=`, by their ids or their audio's names."""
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
                raise Error(f"{manifest.transcripts}: {key!r} could be {owners[key]} or {names[0]}. Open those apart.")
            texts.append((labels[key] or {}).get("text") if key else None)
        yield chunk.with_columns({"text": texts})
    is_for_these_alone = address_of(manifest.transcripts).startswith(f"{address_of(manifest.home).rstrip('/')}/")
    lose = manifest.lose if is_for_these_alone and manifest.files else manifest.leave_out
    lose("transcripts whose audio is not there", sorted(labels.keys() - owners.keys()))
    if without_text:
        manifest.notes.append(
            f"{manifest.name}: rows without a transcript: {len(without_text):,}, such as {without_text[0]!r}. "
            "corpus.filter(min_chars=1) leaves them out."
        )


def _labels(manifest: Manifest, given: AnyPath) -> Labels:
    labels: Labels = {}
    read = one_transcript if given.is_dir() else transcript_lines
    for file in transcript_files(manifest):
        for name, columns in read(manifest, file).items():
            if labels.setdefault(without_audio_suffix(name), columns) is not columns:
                raise Error(f"{given}: it holds two transcripts for {name!r}. Give a folder or a file with one.")
    return labels


def _names_in(chunk: Chunk) -> Iterator[list[str]]:
    """For each row, what a transcript may call it: its id, its audio's path, or the last part of either."""
    columns = [listed(values) for name, values in chunk.columns.items() if role_of(name) in ("id", "audio")]
    for values in zip(*columns, strict=True):
        paths = [without_audio_suffix(str(value)) for value in values if value is not None]
        yield [*paths, *(path.rpartition("/")[2] for path in paths)] or [""]


def noting_unread(manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows. If none has text, it looks for files that seem to hold some."""
    has_text = bool(manifest.known_as) or "text" in manifest.choices or manifest.annotation_ending is None
    names: set[str] = set()
    for chunk in chunks:
        has_text = has_text or any(name == SEGMENTS or role_of(name) == "text" for name in chunk.columns)
        if not has_text:
            names.update(own[-1] for own in _names_in(chunk))
            names.update(without_audio_suffix(str(key)).rpartition("/")[2] for key in listed(chunk.columns["id"]))
        yield chunk
    if not has_text and (remedy := _remedy(manifest, names)):
        manifest.unread_transcripts = (
            f"its rows have no text, but {remedy} If none is wanted, pass columns={{'text': None}}."
        )


def _remedy(manifest: Manifest, names: set[str]) -> str | None:
    """What holds the text of clips with these names, and how to have it read."""
    files = manifest.files or manifest.files_in(manifest.home)
    others = {name: file for name, file in files.items() if not name.lower().endswith((*AUDIO_SUFFIXES, ".tar"))}
    for name, file in others.items():
        if file.name.startswith("cuts.") and manifest.parts[0].name.startswith("recording."):
            return f"they are of a Shar, whose cuts hold it. Open its folder, {manifest.home}."
        if format_of(name) in UNREAD and not names.isdisjoint(stem for stem, _ in splits_of(file.name)):
            return f"{file} may hold it, in a format that is not read. Export such files as TextGrid, SRT or WebVTT."
        is_plain = name.lower().endswith(_PLAIN_SUFFIXES)
        if (is_plain or is_annotation(name)) and file.name.removesuffix(file.suffix) in names and "/" in name:
            folder = str(manifest.home / name.partition("/")[0])
            return f"{file} is named as one of them. Pass {'transcripts' if is_plain else 'annotations'}={folder!r}."
    lists = (file for file in others.values() if file.suffix.lower() in _LIST_SUFFIXES or is_annotation(file.name))
    tried = [
        file for file in lists if not _NO_TRANSCRIPTS.search(file.name) and file.name.partition(".")[0] not in names
    ]
    return next(filter(None, map(partial(_remedy_for_list, manifest, names), tried[:_TRIED_FILES])), None)


def _remedy_for_list(manifest: Manifest, names: set[str], file: AnyPath) -> str | None:
    listing = manifest.of_file(file)
    with suppress(Error):  # it is no text
        lines = [line for _, line in listing.head[:_TRIED_LINES]]
        described = [line for line in lines if _describes_a_clip(line, names)]
        if described and is_annotation(file.name):
            return f"{file} names them. Pass annotations={str(file)!r}."
        if described and (listing.first_line.startswith(("{", "[")) or find_header(listing)):
            if any(role_of(word.strip(":")) == "text" for line in lines for word in _SEPARATORS.split(line)):
                return f"{file} lists them with text. Open that file, with root= if its paths start from elsewhere."
        elif any(_is_transcript_line(line, names) for line in described):
            return f"{file} lists them with words. Pass transcripts={str(file)!r}."
    return None


def _describes_a_clip(line: str, names: set[str]) -> bool:
    return any(without_audio_suffix(word).rpartition("/")[2] in names for word in _SEPARATORS.split(line))


def _is_transcript_line(line: str, names: set[str]) -> bool:
    """Whether a clip's name is followed by speech, and not by one label, a number or another clip."""
    key, *rest = re.split(r"[\s|]+", line, maxsplit=1)
    text = "".join(rest)
    words = [word for word in text.split() if word.strip(".,!?").isalpha()]
    is_speech = len(words) > 1 or not text.isascii()
    return is_speech and _describes_a_clip(key, names) and not text.lower().endswith(AUDIO_SUFFIXES)
