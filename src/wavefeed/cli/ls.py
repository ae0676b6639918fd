"""`wavefeed ls`"""

import math
from typing import Annotated

import typer

import wavefeed
from wavefeed.cli.options import Columns, Commands, Encoding, Format, Json, Manifest, Root, Storage, open_options
from wavefeed.cli.printing import print_json, print_table

_TABLE_ROWS = 20


def ls(
    manifest: Manifest,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=0, help=f"Rows to list: {_TABLE_ROWS}, or all with --json.")
    ] = None,
    root: Root = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    storage: Storage = None,
    allow_commands: Commands = False,
    as_json: Json = False,
) -> None:
    """List a corpus's rows: id, duration and text."""
    from wavefeed.checks.statistics import require_durations

    corpus = wavefeed.open(manifest, **open_options(root, columns, format, encoding, storage, allow_commands))
    shown = corpus[: _TABLE_ROWS if limit is None and not as_json else limit]
    seconds = shown._readable_durations()
    rows = [
        (row.id, None if math.isnan(duration) else duration, row.get("text"))
        for row, duration in zip(shown, seconds.tolist(), strict=True)
    ]
    if as_json:
        print_json([{"id": key, "duration": duration, "text": text} for key, duration, text in rows])
    else:
        cells = ((key, "?" if duration is None else f"{duration:.2f}", text or "") for key, duration, text in rows)
        print_table(("id", "seconds", "text"), cells, right=["seconds"])
        if len(shown) < len(corpus):
            print(f"{len(shown):,} of {len(corpus):,} rows. Pass --limit for more.")
    require_durations(shown, seconds)
