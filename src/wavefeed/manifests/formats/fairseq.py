"""fairseq's audio table: a root folder, then a path and a count of samples a line, with label files beside it."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.storage.paths import AnyPath

_LABELS = ("wrd", "txt", "ltr", "phn", "km", "bpe")
_ROW = re.compile(r'"?([^\t]+?)"?\t"?(\d+)"?')


def _recognises(manifest: Manifest) -> bool:
    return "\t" not in manifest.first_line and len(manifest.head) > 1 and bool(_ROW.fullmatch(manifest.head[1][1]))


@found_once
def _label_files(manifest: Manifest) -> dict[str, AnyPath]:
    stem = manifest.path.name.removesuffix(".gz").rpartition(".")[0]
    found = {kind: file for kind in _LABELS for file in manifest.beside(f"{stem}.{kind}")}
    return {kind: file for kind, file in found.items() if file.name != manifest.path.name}


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    lines, files = manifest.lines(), _label_files(manifest)
    manifest.root = next(lines, (1, ""))[1].strip('"')
    # A blank line of labels is an empty transcript.
    for line, *labels in zip_longest(lines, *map(manifest.raw_lines, files.values())):
        for file, label in zip(files.values(), labels, strict=True):
            if (line is None and label and label[1].strip()) or (line and label is None):
                more = "more" if line is None else "fewer"
                raise Error(f"{file}: it has {more} lines than {manifest.path.name} has rows. Give it one for each.")
        if line is None:
            continue
        if not (found := _ROW.fullmatch(line[1])):
            manifest.fault(line[0], "a line must be a path, a tab and a count of samples.")
            continue
        row: dict[str, Any] = {kind: label[1].strip() for kind, label in zip(files, labels, strict=True)}
        if "wrd" in row or "txt" in row:
            row["text"] = row.pop("wrd" if "wrd" in row else "txt")
        elif "ltr" in row:
            row["text"] = row["ltr"].replace(" ", "").replace("|", " ").strip()
        yield line[0], {"audio": found[1], "samples": int(found[2]), **row}


FORMAT = Format(_read, _recognises, lambda manifest: [manifest.path, *_label_files(manifest).values()])
