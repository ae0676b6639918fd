"""The benchmarks' manifests as plain dicts, which the peers read without wavefeed."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read_rows(manifest: Path) -> list[Row]:
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def write_rows(manifest: Path, rows: Iterable[Row]) -> None:
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
