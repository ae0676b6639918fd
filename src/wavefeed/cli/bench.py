"""`wavefeed bench`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wavefeed
from wavefeed.cli.options import Json, Manifest, Settings, extractor, opening
from wavefeed.cli.printing import complain, print_json, print_table
from wavefeed.errors import real_number

if TYPE_CHECKING:
    from wavefeed.checks.trials import Trial

_MIN_MICROSECONDS = 0.5  # a stage that takes less would be listed as 0
_ADVICE = {
    "fetch": "`wavefeed pack` makes shards, and cache_gb= in wf.open keeps remote audio on this disk.",
    "decode": "It includes reading local files. WAV decodes fastest, and `wavefeed prepare` stores the features.",
    "resample": "`wavefeed pack --rate` does that once.",
    "features": "features_on='cuda' moves them to the GPU, and `wavefeed prepare` stores them.",
}


@opening
def bench(
    manifest: Manifest,
    options: dict[str, Any],
    features: Annotated[
        str, typer.Option(metavar="NAME", help="fbank, logmel, whisper-mel, a front end, or none for stored ones.")
    ] = "fbank",
    settings: Settings = None,
    batch_seconds: Annotated[float, typer.Option(metavar="SECONDS")] = 200,
    workers: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", min=0, help="A worker count to try. May be repeated. By default 0, 1, 2, 4 and so on."
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="Seconds to time each worker count.")] = 3,
    as_json: Json = False,
) -> None:
    """Time the loader on a corpus: its speed by workers, where the time goes, and the setting to use."""
    from wavefeed.checks.trials import enough_workers, trials, usual_workers

    chosen = extractor(None if features == "none" else features, settings)
    seconds = real_number("--seconds", seconds, above=0)
    corpus = wavefeed.open(manifest, **options)
    numbers = sorted(set(workers or usual_workers(corpus)))
    done = list(trials(corpus, chosen, batch_seconds, numbers, seconds))
    enough = enough_workers(done)
    best = next(trial for trial in done if trial.workers == enough)
    if as_json:
        print_json({"workers": best.workers, "trials": [asdict(trial) for trial in done]})
    else:
        stages = {name: spent for name, spent in best.stage_microseconds.items() if spent >= _MIN_MICROSECONDS}
        _print_speeds(done)
        print()
        _print_stages(stages)
        _print_advice(best, stages)
    causes = list(dict.fromkeys(cause for trial in done for cause in trial.skipped))
    if causes:
        complain("error", f"bad rows that were skipped: {len(causes):,}. The first:\n  {causes[0]}")
    raise typer.Exit(1 if causes else 0)


def _print_speeds(done: list["Trial"]) -> None:
    headings = ("workers", "seconds of audio per second", "batches per second")
    rows = (
        (str(trial.workers), f"{trial.audio_seconds_per_second:,.0f}", f"{trial.batches_per_second:,.1f}")
        for trial in done
    )
    print_table(headings, rows, right=headings)


def _print_stages(stages: dict[str, float]) -> None:
    headings = ("stage", "microseconds per second of audio", "fraction")
    total = sum(stages.values())
    rows = ((name, f"{spent:,.0f}", f"{spent / total:.0%}") for name, spent in stages.items())
    print_table(headings, rows, right=headings[1:])


def _print_advice(best: "Trial", stages: dict[str, float]) -> None:
    step_ms = 1000 / best.batches_per_second
    slowest = max(stages, key=lambda name: stages[name])
    print(f"\nUse workers={best.workers}, if each rank has the cores. It feeds steps of {step_ms:,.1f} ms or more.")
    print(f"The largest cost is {slowest}. {_ADVICE.get(slowest, '')}".rstrip())
