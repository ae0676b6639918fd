"""fairseq's audio table: a root folder, then a path and a sample count on each line. Labels are in other files."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.storage.paths import AnyPath

_LABELS = ("wrd", "txt", "ltr", "phn", "km", "bpe")
_ROW = re.compile(r'"?([^\t]+?)"?\t"?(\d{1,18})"?')  # a path, a tab and a count, each perhaps in quotes
_Line = tuple[int, str]


def _recognises(manifest: Manifest) -> bool:
    if "\t" in manifest.first_line or len(manifest.head) < 2:
        return False
    _, second_line = manifest.head[1]
    return _ROW.fullmatch(second_line) is not None


@cached_per_manifest
def _label_files(manifest: Manifest) -> dict[str, AnyPath]:
    """Return the label files that have the manifest's stem, by suffix."""
    stem = manifest.path.name.removesuffix(".gz").rpartition(".")[0]
    files = {}
    for kind in _LABELS:
        for file in manifest.beside(f"{stem}.{kind}"):
            if file.name != manifest.path.name:
                files[kind] = file
    return files


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [manifest.path, *_label_files(manifest).values()]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    files = _label_files(manifest)
    lines = manifest.lines()
    _, root = next(lines, (1, ""))
    manifest.root = root.strip('"')
    # A blank line of labels is an empty transcript.
    label_readers = [manifest.raw_lines(file) for file in files.values()]
    for line, *label_lines in zip_longest(lines, *label_readers):
        for file, label_line in zip(files.values(), label_lines, strict=True):
            if line is None or label_line is None:
                _check_same_length(manifest, line, file, label_line)
        if line is None:
            continue
        number, text = line
        fields = _ROW.fullmatch(text)
        if fields is None:
            manifest.report_bad_row(number, "a line must be a path, a tab and a count of samples. Fix or remove it.")
            continue
        path, samples = fields.groups()
        labels = {kind: label.strip() for kind, (_, label) in zip(files, label_lines, strict=True)}
        _add_text(labels)
        yield number, {"audio": path, "samples": int(samples), **labels}


def _check_same_length(manifest: Manifest, line: _Line | None, file: AnyPath, label_line: _Line | None) -> None:
    """Raise an error if a label file ends before the manifest does, or has non-blank lines after that."""
    if line is not None and label_line is None:
        comparison = "fewer"
    elif line is None and label_line is not None and label_line[1].strip():
        comparison = "more"
    else:
        return
    raise Error(
        f"{file}: it has {comparison} lines than {manifest.path.name} has rows. It needs one line for each row."
    )


def _add_text(labels: dict[str, str]) -> None:
    """Set the row's text from its words, or else from its letters, which are spelt as in `H I | A L L |`."""
    if "wrd" in labels:
        labels["text"] = labels.pop("wrd")
    elif "txt" in labels:
        labels["text"] = labels.pop("txt")
    elif "ltr" in labels:
        labels["text"] = labels["ltr"].replace(" ", "").replace("|", " ").strip()


FORMAT = Format(_read, _recognises, _sources)
