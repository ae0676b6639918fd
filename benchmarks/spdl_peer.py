"""SPDL: its threaded pipeline, and its demuxing, decoding and resampling by FFmpeg. The fbank is Lhotse's."""

import mmap
from collections.abc import Iterator
from decimal import Decimal
from itertools import count, islice
from pathlib import Path
from typing import Any

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

import wavefeed as wf
from benchmarks import peers
from benchmarks.collating import collate_frames
from benchmarks.corpus import RATE
from benchmarks.rows import Row, read_rows

_DEMUXER_OPTIONS = {
    # By default FFmpeg reads an MP3 from its top to seek. This finds the place from the bit rate, within a frame.
    "fflags": "+fastseek",
    # By default it reads seconds of a WAV file to guess what the header already says.
    "probesize": "32",
    "analyzeduration": "1",
}


class SpdlLoader:
    """It gives wavefeed's own batches of rows, and works ahead across the end of an epoch."""

    def __init__(self, manifest: Path, batch_seconds: float, threads: int) -> None:
        self._rows = read_rows(manifest)
        self._sources = _sources({row["audio"] for row in self._rows}, manifest.parent)
        self._plan = wf.Plan([row["duration"] for row in self._rows], batch_seconds=batch_seconds)
        self._demuxing = spdl.io.demux_config(format_options=_DEMUXER_OPTIONS)
        self._extractor = peers.fbank()
        self._pipeline = (
            PipelineBuilder()
            .add_source(self._endless_plan())
            # With more tasks than threads, a thread does not idle while an earlier batch is finished.
            .pipe(self._batch, concurrency=2 * threads, output_order="input")
            .add_sink(buffer_size=3)
            .build(num_threads=threads)
        )
        self._batches = iter(self._pipeline)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return islice(self._batches, len(self._plan))

    def _endless_plan(self) -> Iterator[list[Row]]:
        for epoch in count():
            self._plan.set_epoch(epoch)
            for numbers in self._plan:
                yield [self._rows[number] for number in numbers]

    def _batch(self, rows: list[Row]) -> dict[str, Any]:
        return collate_frames([(self._extractor.extract(self._samples(row), RATE), row["text"]) for row in rows])

    def _samples(self, row: Row) -> torch.Tensor:
        """A row's audio, mono at 16 kHz."""
        packets = spdl.io.demux_audio(self._sources[row["audio"]], timestamp=_window(row), demux_config=self._demuxing)
        filters = spdl.io.get_filter_desc(packets, sample_rate=RATE, num_channels=1)
        frames = spdl.io.decode_packets(packets, filter_desc=filters)
        return spdl.io.to_torch(spdl.io.convert_frames(frames))[0]


def _sources(locations: set[str], root: Path) -> dict[str, str | memoryview]:
    """What SPDL opens for each location: a file's path, or a tar's member in mapped memory, which is not copied."""
    sources: dict[str, str | memoryview] = {}
    for location in locations:
        name, _, part = location.partition("#bytes=")
        if part:
            start, size = map(int, part.split("+"))
            with (root / name).open("rb") as tar:
                mapped = mmap.mmap(tar.fileno(), 0, access=mmap.ACCESS_READ)
            sources[location] = memoryview(mapped)[start : start + size]
        else:
            sources[location] = str(root / name)
    return sources


def _window(row: Row) -> tuple[Decimal, Decimal] | None:
    """A segment's start and end. SPDL takes them as exact fractions, which a float's would overflow."""
    if "offset" not in row:
        return None
    start = Decimal(str(row["offset"]))
    return start, start + Decimal(str(row["duration"]))
