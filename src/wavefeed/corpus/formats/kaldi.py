"""Kaldi's wav.scp or feats.scp, with the transcripts from the `text` file beside it."""

from collections.abc import Iterator
from pathlib import Path

from wavefeed.corpus.manifest import Chunk, Format, Manifest
from wavefeed.errors import Error


def _recognises(path: Path, first_line: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".scp")


def _beside(path: Path, name: str) -> Path | None:
    """The file `name` that goes with an scp: `text` for wav.scp, and `train_text.txt` for FunASR's train_wav.scp."""
    prefix = path.name.removesuffix(".gz").removesuffix(".scp").removesuffix("wav")
    for candidate in (prefix + name, name):
        for suffix in ("", ".txt", ".gz"):
            if (found := path.with_name(candidate + suffix)).is_file():
                return found
    return None


def _companions(path: Path) -> list[Path]:
    return [found for name in ("text", "segments") if (found := _beside(path, name))]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    if not manifest.path.name.startswith("feats") and (segments := _beside(manifest.path, "segments")):
        raise Error(
            f"{segments}: Kaldi segments are not read, and whole recordings would not match their transcripts. "
            "List the segments as JSON Lines with audio, start, end and text."
        )
    text_file = _beside(manifest.path, "text")
    texts = _transcripts(manifest, text_file) if text_file else {}
    seen: set[str] = set()
    for numbers, lines in manifest.blocks():
        kept, ids, locations = [], [], []
        for number, line in zip(numbers, lines, strict=True):
            key, location = _split(line)
            if not location or key in seen:
                cause = "an earlier line has this id" if location else "no audio follows the id"
                manifest.fault(number, f"row {key!r}: {cause}. Each line is a new id, a space and a path.")
                continue
            kept.append(number)
            seen.add(key)
            ids.append(key)
            locations.append(location)
        text = {"text": [texts.pop(key, None) for key in ids]} if text_file else {}
        yield Chunk(kept, {"id": ids, "audio": locations, **text})
    if texts:
        manifest.notes.append(
            f"{text_file}: {len(texts):,} of its lines, such as {next(iter(texts))!r}, "
            f"have no audio in {manifest.path.name} and are left out."
        )


def _transcripts(manifest: Manifest, path: Path) -> dict[str, str]:
    texts: dict[str, str] = {}
    for number, line in manifest.lines(path):
        key, text = _split(line)
        if key in texts:
            raise Error(f"{path}:{number}: row {key!r}: an earlier line has this id. Keep one transcript for it.")
        texts[key] = text
    return texts


def _split(line: str) -> tuple[str, str]:
    key, *rest = line.split(maxsplit=1)
    return key, rest[0] if rest else ""


FORMAT = Format(_recognises, _read, _companions, "wav.scp")
