"""NVIDIA DALI, with its own reader, decoder, resampler, spectrogram and mel filters."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def

import wavefeed as wf
from benchmarks.collating import collate_frames
from benchmarks.corpus import RATE
from benchmarks.rows import Row, read_rows, write_rows


@pipeline_def
def _log_mel(nemo_manifest: Path, on_gpu: bool) -> Any:
    """Each row's (frames, 80) features and its line in the manifest. The reader seeks to a row's offset."""
    samples, line = fn.readers.nemo_asr(
        manifest_filepaths=[str(nemo_manifest)],
        sample_rate=RATE,
        downmix=True,
        read_sample_rate=False,
        read_text=False,
        read_idxs=True,
    )
    emphasised = fn.preemphasis_filter(samples.gpu() if on_gpu else samples, preemph_coeff=0.97)
    # Time first, which is the faster layout on a CPU.
    power = fn.spectrogram(emphasised, nfft=512, window_length=400, window_step=160, center_windows=False, layout="tf")
    mel = fn.mel_filter_bank(power, nfilter=80, sample_rate=RATE, freq_low=20, mel_formula="htk", normalize=False)
    return fn.to_decibels(mel, reference=1.0, cutoff_db=-100), line


class DaliLoader:
    """It gives wavefeed's own batches of rows, and works ahead across the end of an epoch.

    DALI's readers take a fixed number of rows at a time. So its manifest lists the rows batch after batch, and what
    comes out is grouped again and padded here.
    """

    def __init__(self, manifest: Path, batch_seconds: float, threads: int, on_gpu: bool = False) -> None:
        torch.set_num_threads(1)
        rows = read_rows(manifest)
        plan = list(wf.Plan([row["duration"] for row in rows], batch_seconds=batch_seconds))
        self._sizes = [len(batch) for batch in plan]
        self._rows = [rows[number] for batch in plan for number in batch]
        with tempfile.TemporaryDirectory() as folder:
            nemo_manifest = Path(folder, "nemo.jsonl")
            write_rows(nemo_manifest, (_nemo_row(row, manifest.parent) for row in self._rows))
            options = {"batch_size": len(rows) // len(plan), "num_threads": threads, "device_id": 0 if on_gpu else None}
            pipeline = _log_mel(nemo_manifest, on_gpu, **options)
            pipeline.build()
        self._examples = self._endless(pipeline, on_gpu)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for size in self._sizes:
            yield collate_frames(list(islice(self._examples, size)))

    def _endless(self, pipeline: Any, on_gpu: bool) -> Iterator[tuple[torch.Tensor, str]]:
        while True:
            features, lines = pipeline.run()
            for place, line in enumerate(lines.as_array().ravel()):
                frames = torch.from_dlpack(features[place]) if on_gpu else torch.from_numpy(features.at(place))
                yield frames.clone(), self._rows[line]["text"]


def _nemo_row(row: Row, root: Path) -> Row:
    span = {"offset": row["offset"], "duration": row["duration"]} if "offset" in row else {}
    return {"audio_filepath": str(root / row["audio"])} | span
