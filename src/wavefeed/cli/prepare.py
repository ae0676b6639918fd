"""`wavefeed prepare` and `wavefeed pack`"""

import json
import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

import typer

import wavefeed
from wavefeed.cli.options import Engine, Json, Manifest, Settings, extractor, imported, opening, parsed_storage_options
from wavefeed.cli.printing import complain, print_json

_SHOWN = 5

Out = Annotated[
    str, typer.Argument(metavar="OUT", help="The output folder or URL. It must be empty, or from the same job.")
]
Workers = Annotated[int | None, typer.Option(metavar="N", min=0)]
OutStorage = Annotated[
    list[str] | None,
    typer.Option("--out-storage-option", metavar="NAME=VALUE", help="The same as --storage-option, for OUT alone."),
]


@opening
def prepare(
    manifest: Manifest,
    what: Annotated[
        str,
        typer.Argument(
            metavar="WHAT",
            help="Features such as fbank; a codec's or an encoder's name or folder; or a function as MODULE:NAME.",
        ),
    ],
    out: Out,
    options: dict[str, Any],
    settings: Settings = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="A task, or a function that returns one. WHAT then gets its batches."),
    ] = None,
    batch_seconds: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    batch_rows: Annotated[int | None, typer.Option(metavar="N")] = None,
    batch_tokens: Annotated[int | None, typer.Option(metavar="N")] = None,
    clip: Annotated[str | None, typer.Option(metavar="COLUMN|N")] = None,
    column: Annotated[str | None, typer.Option("--name", metavar="COLUMN")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="float16|float32")] = None,
    codebooks: Annotated[int | None, typer.Option(metavar="N")] = None,
    channel: Annotated[str | None, typer.Option(metavar="N|all")] = None,
    cmvn: Annotated[bool, typer.Option("--cmvn")] = False,
    version: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda|cuda:0,cuda:1")] = "cpu",
    shard_rows: Annotated[int | None, typer.Option(metavar="N")] = None,
    workers: Workers = None,
    engine: Engine = "local",
    out_storage: OutStorage = None,
    as_json: Json = False,
) -> None:
    """Store features, codes or a model's results once, as a corpus. Run it again to resume."""
    corpus = wavefeed.open(manifest, **options)
    chosen = _chosen(what, settings)
    job = partial(
        wavefeed.prepare,
        corpus,
        chosen,
        out,
        task=_task(task),
        batch_seconds=batch_seconds,
        batch_rows=batch_rows,
        batch_tokens=batch_tokens,
        column=column,
        clip=_number_or_name(clip),
        dtype=dtype,
        codebooks=codebooks,
        channel=_number_or_name(channel),
        cmvn=cmvn,
        version=version,
        device=device.split(",") if "," in device else device,
        shard_rows=shard_rows,
    )
    _run(job, workers, engine, out_storage, as_json)


@opening
def pack(
    manifest: Manifest,
    out: Out,
    options: dict[str, Any],
    to: Annotated[str | None, typer.Option(metavar="nemo|funasr|kaldi|lhotse")] = None,
    rate: Annotated[int | None, typer.Option(metavar="HZ")] = None,
    codec: Annotated[str | None, typer.Option(metavar="flac|wav|opus|mp3")] = None,
    channel: Annotated[str | None, typer.Option(metavar="mono|all")] = None,
    shard_rows: Annotated[int, typer.Option(metavar="N")] = 1000,
    workers: Workers = None,
    engine: Engine = "local",
    out_storage: OutStorage = None,
    as_json: Json = False,
) -> None:
    """Write a corpus as tar shards, or as another toolkit's manifest. It reads compressed tars too."""
    from wavefeed.preparation.archives import archives_at, unpacked
    from wavefeed.storage.access import Access

    archives = archives_at(manifest, Access(options["storage_options"] or {}))
    with unpacked(archives, out, options) if archives else nullcontext(wavefeed.open(manifest, **options)) as corpus:
        job = partial(
            wavefeed.pack,
            corpus,
            out,
            to=to,
            rate=rate,
            codec=codec,
            channel=_number_or_name(channel),
            shard_rows=shard_rows,
        )
        _run(job, workers, engine, out_storage, as_json)


def _number_or_name(given: str | None) -> Any:
    return int(given) if given and given.removeprefix("-").isdecimal() else given


def _task(name: str | None) -> Any:
    found = name and imported(name)
    return found() if callable(found) else found


def _run(job: Callable[..., Any], workers: int | None, engine: str, storage: list[str] | None, as_json: bool) -> None:
    """Run a job with the flags that both commands share, and print its result."""
    from wavefeed.manifests.formats.output import FAILED
    from wavefeed.problems import FailedRowsWarning
    from wavefeed.storage.destination import Destination

    warnings.simplefilter("ignore", FailedRowsWarning)  # they are listed below
    made = job(workers=workers, engine=engine, storage_options=parsed_storage_options(storage) or None)
    root = made.view.tables[0].roots("audio").at(0)
    out = Destination(root.folder, root.access)
    with out.path(FAILED).open("rb") as file:
        failed = [json.loads(line) for line in file]
    if as_json:
        print_json({"out": str(out), "rows": len(made), "prepared": made.prepared, "failed": failed})
    else:
        print(f"{out}: {len(made):,} rows.")
    if failed:
        causes = "".join(f"\n  {row['cause']}" for row in failed[:_SHOWN])
        complain("warning", f"rows that failed: {len(failed):,}. All are in {out.path(FAILED)}. The first:{causes}")


def _chosen(what: str, settings: list[str] | None) -> Any:
    """Return what the argument WHAT stands for: a feature extractor, a function, or a model's name or folder."""
    from wavefeed.features.named import names_extractor

    features = extractor(what if names_extractor(what) else None, settings)
    if features:
        return features
    if ":" in what and not os.path.exists(what):
        return imported(what)
    return what
