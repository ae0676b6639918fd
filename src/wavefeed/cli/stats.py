"""`wavefeed stats`"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wavefeed
from wavefeed.cli.options import Json, opening
from wavefeed.cli.printing import print_json, print_table
from wavefeed.errors import SettingError, one_of
from wavefeed.shown_text import visible

if TYPE_CHECKING:
    from wavefeed.checks.forecast import Forecast, StreamForecast
    from wavefeed.checks.statistics import Statistics

_SHOWN_SOURCES = 20


@opening
def stats(
    manifests: Annotated[
        list[str], typer.Argument(metavar="CORPUS...", help="One corpus, or the sources of a mixture.")
    ],
    options: dict[str, Any],
    batch_seconds: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", min=1)] = None,
    quadratic_seconds: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    ranks: Annotated[int, typer.Option(metavar="N", min=1, help="The number of ranks that share the batches.")] = 1,
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
    weights: Annotated[list[float] | None, typer.Option("--weight", metavar="N")] = None,
    by: Annotated[str, typer.Option(metavar="seconds|rows")] = "seconds",
    temperature: Annotated[float, typer.Option(metavar="N")] = 1.0,
    until: Annotated[str | None, typer.Option(metavar="first|all")] = None,
    hours: Annotated[float | None, typer.Option(metavar="N")] = None,
    as_json: Json = False,
) -> None:
    """Count a corpus's rows, hours, speakers and sources. With --batch-seconds, also show a loader's batches."""
    from wavefeed.checks.forecast import forecast, stream_forecast
    from wavefeed.checks.statistics import readable_durations, require_durations, statistics
    from wavefeed.plan.budget import Budget

    if batch_seconds is None and (ranks != 1 or seed or steps or quadratic_seconds):
        raise SettingError("--steps, --quadratic-seconds, --ranks and --seed need --batch-seconds. Add it.")
    one_of("--by", by, ("seconds", "rows"))  # only a task has tokens
    corpora = [wavefeed.open(path, **options) for path in manifests]
    mixing: dict[str, Any] = {"weights": weights, "by": by, "temperature": temperature, "until": until, "hours": hours}
    is_mixture = len(corpora) > 1 or bool(weights) or hours is not None
    corpus = wavefeed.mix(corpora, **mixing) if is_mixture else corpora[0]
    seconds = readable_durations(corpus)
    summary = statistics(corpus, seconds)
    epoch = None
    stream = None
    if batch_seconds is not None and not summary.rows_without_duration:
        budget = Budget(batch_seconds, None, None, quadratic_seconds=quadratic_seconds)
        if steps:
            stream = stream_forecast(corpus, budget, ranks, seed, steps)
        else:
            epoch = forecast(corpus, budget, ranks, seed)
    if as_json:
        print_json(asdict(summary) | {"epoch": epoch and asdict(epoch), "stream": stream and asdict(stream)})
    else:
        _print(summary, epoch, stream)
    require_durations(corpus, seconds)


def _print(summary: "Statistics", epoch: "Forecast | None", stream: "StreamForecast | None") -> None:
    lines = _corpus_lines(summary)
    if epoch:
        lines |= _epoch_lines(epoch)
    if stream:
        lines |= _stream_lines(stream)
    print("\n".join(f"{name:<18}{value}" for name, value in lines.items()))
    if stream:
        print()
        _print_passes(stream.sources)
    elif len(summary.sources) > 1:
        print()
        _print_sources(summary.sources)


def _corpus_lines(summary: "Statistics") -> dict[str, str]:
    seconds = "unknown"
    if summary.seconds:
        seconds = ", ".join(f"{name} {value:.2f}" for name, value in summary.seconds.items())
    return {
        "rows": f"{summary.rows:,}",
        "hours": f"{summary.hours:,.3f}",
        "seconds": seconds,
        "speakers": "unknown" if summary.speakers is None else f"{summary.speakers:,}",
        "without duration": f"{summary.rows_without_duration:,}",
        "without text": f"{summary.rows_without_text:,}",
        "columns": visible(", ".join(summary.columns)),
    }


def _epoch_lines(epoch: "Forecast") -> dict[str, str]:
    return {
        "steps per epoch": _steps(epoch),
        "hours per epoch": f"{epoch.hours:,.3f}",
        **_batch_lines(epoch),
        "fillers": f"{epoch.fillers:,}",
    }


def _stream_lines(stream: "StreamForecast") -> dict[str, str]:
    projected = f", projected from the first {stream.planned_steps:,}" if stream.planned_steps < stream.steps else ""
    return {
        "steps": _steps(stream) + projected,
        "total hours": f"{stream.hours:,.3f}",
        **_batch_lines(stream),
        "balance of ranks": f"{stream.balance:.1%}",
    }


def _steps(forecast: "Forecast") -> str:
    return f"{forecast.steps:,} of at most {forecast.batch_seconds:g} s, on each of {forecast.ranks:,} ranks"


def _batch_lines(forecast: "Forecast") -> dict[str, str]:
    worst = forecast.heaviest
    return {
        "padding": f"{forecast.padding:.2%}",
        "rows per batch": ", ".join(f"{name} {value:g}" for name, value in forecast.batch_rows.items()),
        "heaviest batch": f"{worst['rows']:,} rows of up to {worst['longest']:.2f} s: {worst['seconds']:.1f} s",
    }


def _print_passes(sources: list[dict[str, Any]]) -> None:
    cells = [(source["name"], f"{source['hours']:,.3f}", f"{source['laps']:,.2f}") for source in sources]
    _print_first(("source", "total hours", "passes"), cells)


def _print_first(headings: tuple[str, ...], sources: Sequence[Sequence[str]]) -> None:
    print_table(headings, sources[:_SHOWN_SOURCES], right=headings[1:])
    if len(sources) > _SHOWN_SOURCES:
        print(f"And {len(sources) - _SHOWN_SOURCES:,} more, which --json lists.")


def _print_sources(sources: list[dict[str, Any]]) -> None:
    headings = ("source", "rows", "hours", "hours per epoch", "repeats")
    cells = (
        (
            source["name"],
            f"{source['rows']:,}",
            f"{source['hours']:,.3f}",
            f"{source['epoch_hours']:,.3f}",
            f"{source['repeats']:.2f}",
        )
        for source in sources
    )
    _print_first(headings, list(cells))
