"""The manifest formats, one a file."""

from pathlib import Path

from wavefeed.corpus.formats import fairseq_s2s, huggingface, json_array, jsonl, kaldi, ljspeech
from wavefeed.corpus.manifest import Format, Manifest
from wavefeed.errors import Error, SettingError

FORMATS: dict[str, Format] = {  # in the order in which they are tried
    "kaldi": kaldi.FORMAT,
    "huggingface": huggingface.FORMAT,
    "json": json_array.FORMAT,
    "jsonl": jsonl.FORMAT,
    "ljspeech": ljspeech.FORMAT,
    "fairseq-s2s": fairseq_s2s.FORMAT,
}


def find_manifest(path: Path, format: str | None) -> Path:
    """`path` itself, or the manifest in it if it is a folder."""
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if path.is_file():
        return path
    if not path.is_dir():
        raise Error(f"{path}: a manifest must be a file, not a pipe or a device. Save it to a file first.")
    names = [kind.name_in_folder for name, kind in FORMATS.items() if kind.name_in_folder and format in (None, name)]
    for name in names:
        if (path / name).is_file():
            return path / name
    raise Error(f"{path}: this folder holds no {' or '.join(names) or 'known manifest'}. Give the manifest's path.")


def recognise(manifest: Manifest) -> str:
    """The name of the manifest's format."""
    first = next(manifest.lines(), None)
    if first is None:
        raise Error(f"{manifest.path}: the manifest is empty.")
    for name, kind in FORMATS.items():
        if kind.recognises(manifest.path, first[1]):
            return name
    raise Error(
        f"{manifest.path}:{first[0]}: no known kind of manifest begins so, and tables separated by commas, "
        f"semicolons or tabs are not read. Use JSON Lines, or pass format= as one of {', '.join(map(repr, FORMATS))}."
    )
