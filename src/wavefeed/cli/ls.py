"""`wavefeed ls`"""

import math
from typing import Annotated, Any

import typer

import wavefeed
from wavefeed.cli.options import Json, Manifest, opening
from wavefeed.cli.printing import print_json, print_table

_TABLE_ROWS = 20


@opening
def ls(
    manifest: Manifest,
    options: dict[str, Any],
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", metavar="N", min=0, help=f"Rows to list: {_TABLE_ROWS}, or all with --json."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List a corpus's rows: id, duration and text."""
    from wavefeed.checks.statistics import readable_durations, require_durations

    corpus = wavefeed.open(manifest, **options)
    if limit is None and not as_json:
        limit = _TABLE_ROWS
    shown = corpus[:limit]
    seconds = readable_durations(shown)
    rows = [
        (row.id, None if math.isnan(duration) else duration, row.get("text"))
        for row, duration in zip(shown, seconds.tolist(), strict=True)
    ]
    if as_json:
        print_json([{"id": key, "duration": duration, "text": text} for key, duration, text in rows])
    else:
        cells = ((key, _seconds_cell(duration), text or "") for key, duration, text in rows)
        print_table(("id", "seconds", "text"), cells, right=["seconds"])
        if len(shown) < len(corpus):
            print(f"{len(shown):,} of {len(corpus):,} rows. Pass --limit for more.")
    require_durations(shown, seconds)


def _seconds_cell(duration: float | None) -> str:
    return "?" if duration is None else f"{duration:.2f}"
