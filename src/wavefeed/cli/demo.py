"""`wavefeed demo`"""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wavefeed.cli.options import Json
from wavefeed.cli.printing import print_json, print_table


def demo(
    copy_to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the corpus and the manual's other files here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make batches from a small corpus that ships with wavefeed, and show their padding and speed."""
    from wavefeed.demo import run
    from wavefeed.demo.files import write_demo

    if copy_to is not None:
        manifest = str(write_demo(copy_to))
        if as_json:
            print_json({"manifest": manifest})
        else:
            print(f"The demo corpus is in {manifest}")
        return
    result = run()
    if as_json:
        print_json(asdict(result))
        return
    print(f"{result.rows} clips of synthetic speech, {result.audio_seconds:.0f} s in all, from\n{result.manifest}\n")
    print(f"One epoch of 80-bin fbank and character tokens, at batch_seconds={result.batch_seconds:g}:\n")
    rows = (
        (
            str(step),
            str(tuple(batch.speech_shape)),
            str(tuple(batch.text_shape)),
            f"{batch.padding:.1%}",
            textwrap.shorten(batch.first_text, 36, placeholder=" ..."),
        )
        for step, batch in enumerate(result.batches, 1)
    )
    print_table(("batch", "speech", "text", "padding", "first transcript"), rows, right=["batch", "padding"])
    print(f"\nPadding  {result.padding:.1%} of all frames, against {result.padding_unsorted:.1%} without buckets.")
    print("         A larger corpus has more rows of each length, and pads about 1%.")
    print(f"Speed    {result.audio_seconds_per_second:,.0f} s of audio per second, from MP3, on one core.")
    print("\nNext: `wavefeed stats YOUR_MANIFEST`, or the tutorial in docs/tutorial.md.")
