"""`wavefeed stats`"""

from dataclasses import asdict

from wavefeed.cli.options import Columns, Commands, Encoding, Format, Json, Manifest, Root, Storage, open_corpus
from wavefeed.cli.printing import print_json, visible


def stats(
    manifest: Manifest,
    root: Root = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    storage: Storage = None,
    allow_commands: Commands = False,
    as_json: Json = False,
) -> None:
    """Count a corpus's rows and hours, and show how long its rows are."""
    from wavefeed.checks.statistics import require_durations, statistics

    corpus = open_corpus(manifest, root, columns, format, encoding, storage, allow_commands)
    seconds = corpus._readable_durations()
    figures = statistics(corpus, seconds)
    if as_json:
        print_json(asdict(figures))
    else:
        lines = {
            "rows": f"{figures.rows:,}",
            "hours": f"{figures.hours:,.3f}",
            "seconds": ", ".join(f"{name} {value:.2f}" for name, value in (figures.seconds or {}).items()) or "unknown",
            "without duration": f"{figures.rows_without_duration:,}",
            "without text": f"{figures.rows_without_text:,}",
            "columns": visible(", ".join(figures.columns)),
        }
        print("\n".join(f"{name:<18}{value}" for name, value in lines.items()))
    require_durations(corpus, seconds)
