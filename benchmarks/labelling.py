"""whisper-tiny's encoder over a corpus: `prepare` beside a loader's loop, `datasets.map` and Ray Data.

Every side decodes and extracts features with wavefeed, so they differ only in how they batch, schedule and store.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import wavefeed as wf
from benchmarks import corpus
from benchmarks.figures import spread

BATCH_ROWS = 16
CORES = len(os.sched_getaffinity(0))
_KILLED_AT = 0.6  # of the rows
_STAND_IN_SECONDS = 0.01  # for a row


class Encoder:
    """The mean of the encoder's output, at the length of each batch. It logs each batch's rows and frames."""

    def __init__(self, device: str = "cpu") -> None:
        self._encoder: Any = None
        if not os.environ.get("STAND_IN"):
            import transformers

            self._encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.to(device)

    def __call__(self, batch: Any) -> Any:
        import torch

        frames, lengths, encoder = torch.as_tensor(batch["speech"]), batch["speech_lengths"], self._encoder
        with open(os.environ["BATCH_LOG"], "a") as log:
            print(len(frames), int(sum(lengths)), frames[..., 0].numel(), file=log)
        if encoder is None:
            time.sleep(_STAND_IN_SECONDS * len(frames))
            return frames.mean(dim=1).numpy()
        with torch.no_grad():
            gelu = torch.nn.functional.gelu
            hidden = gelu(encoder.conv2(gelu(encoder.conv1(frames.mT)))).mT
            hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
            for layer in encoder.layers:
                hidden = layer(hidden, None)
            return encoder.layer_norm(hidden).mean(dim=1).numpy()


class FromPaths:
    """The same for a peer's batch of paths."""

    def __init__(self) -> None:
        self._encoder = Encoder()
        self._fbank = wf.features.Fbank()

    def __call__(self, rows: Any) -> dict[str, Any]:
        frames = [self._fbank(wf.Clip(str(path)).audio(corpus.RATE)) for path in rows["audio"]]
        embeddings = self._encoder({"speech": wf.pad(frames), "speech_lengths": list(map(len, frames))})
        return {"id": rows["id"], "embedding": embeddings}


def _task() -> wf.Task:
    return wf.tasks.ASR(features=wf.features.Fbank())


def by_prepare(rows: wf.Corpus, out: Path) -> None:
    from benchmarks.labelling import Encoder  # so that workers import it, as they would a user's module

    wf.prepare(rows, Encoder, out / "prepared", task=_task(), batch_rows=BATCH_ROWS)


def by_loop(rows: wf.Corpus, out: Path) -> None:
    encoder = Encoder()
    loader = wf.Loader(rows.sort("duration"), _task(), batch_rows=BATCH_ROWS, shuffle=False)
    np.save(out / "embeddings.npy", np.concatenate([encoder(batch) for batch in loader]))


def by_datasets(rows: wf.Corpus, out: Path) -> None:
    import datasets

    table = datasets.Dataset.from_dict(_columns(rows))
    table.map(
        FromPaths(), batched=True, batch_size=BATCH_ROWS, cache_file_name=str(out / "mapped.arrow"), new_fingerprint="0"
    )


def by_ray(rows: wf.Corpus, out: Path) -> None:
    """With its checkpoints, and blocks of one batch. It stalls with as few declared CPUs as it has actors."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray
    from ray.data.checkpoint import CheckpointConfig

    from benchmarks.labelling import FromPaths

    (out / "rows").mkdir(exist_ok=True)
    for first in range(0, len(rows), BATCH_ROWS):
        pq.write_table(pa.table(_columns(rows[first : first + BATCH_ROWS])), out / f"rows/{first:06}.parquet")
    ray.init(num_cpus=3 * CORES, include_dashboard=False, _node_ip_address="127.0.0.1")
    ray.data.DataContext.get_current().checkpoint_config = CheckpointConfig("id", str(out / "checkpoints"))
    # Ray joins small files into one block, which only one actor could take.
    blocks = ray.data.read_parquet(str(out / "rows")).repartition(target_num_rows_per_block=BATCH_ROWS)
    actors = ray.data.ActorPoolStrategy(size=CORES)
    blocks.map_batches(FromPaths, batch_size=BATCH_ROWS, compute=actors).write_parquet(str(out / "embeddings"))


def _columns(rows: wf.Corpus) -> dict[str, list[str]]:
    return {"id": [row.id for row in rows], "audio": [str(row.path("audio")) for row in rows]}


SIDES: dict[str, Callable[[wf.Corpus, Path], None]] = {
    "prepare": by_prepare,
    "loop": by_loop,
    "datasets-sorted": lambda rows, out: by_datasets(rows.sort("duration"), out),
    "datasets": by_datasets,
    "ray": by_ray,
}


def _started(side: str, manifest: Path, rows: int, out: Path, **settings: str) -> psutil.Popen:
    # Even with its telemetry off, Ray asks the clouds' metadata services where it is, unless it finds this file.
    (out / "ray_bootstrap_config.yaml").write_text("{}")
    settings |= {"HOME": str(out), "RAY_TMPDIR": str(out), "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    settings |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    settings |= {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))}
    (out / "log").touch()
    command = [
        sys.executable,
        "-m",
        "benchmarks.labelling",
        "--rows",
        str(rows),
        "--run",
        side,
        str(manifest),
        str(out),
    ]
    with (out / "errors").open("w") as errors:
        return psutil.Popen(
            command, env=os.environ | settings | {"BATCH_LOG": str(out / "log")}, stdout=errors, stderr=errors
        )


def _finish(process: psutil.Popen, out: Path) -> None:
    if process.wait():
        sys.exit((out / "errors").read_text())


def _logged(out: Path) -> Any:
    """Return the rows, the frames and the padded frames that the model has been given."""
    return np.array((out / "log").read_text().split(), int).reshape(-1, 3).sum(axis=0)


def seconds_and_padding(side: str, manifest: Path, rows: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        _finish(_started(side, manifest, rows, Path(folder)), Path(folder))
        count, frames, padded = _logged(Path(folder))
        assert count == rows
        return time.perf_counter() - began, 1 - frames / padded


def rows_done_twice(side: str, manifest: Path, rows: int) -> tuple[int, int]:
    """Return the rows that came before a kill, and how many of them came again. A sleep stands in for the model."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        process = _started(side, manifest, rows, out, STAND_IN="1")
        while _logged(out)[0] < _KILLED_AT * rows and process.poll() is None:
            time.sleep(0.02)
        for victim in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        process.wait()
        before = _logged(out)[0]
        _finish(_started(side, manifest, rows, out, STAND_IN="1"), out)
        return before, _logged(out)[0] - rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labelling", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rows", type=int, default=320, help="MP3 clips, up to 1,700")
    parser.add_argument("--runs", type=int, default=3, help="runs of each side")
    parser.add_argument("--no-kills", action="store_true")
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        side, manifest, out = options.run
        SIDES[side](wf.open(manifest)[: options.rows], Path(out))
        return
    from huggingface_hub import snapshot_download

    snapshot_download("openai/whisper-tiny", allow_patterns=["config.json", "model.safetensors"])
    manifest = corpus.make(options.data.absolute(), 4, "mp3")
    runs = [[seconds_and_padding(side, manifest, options.rows) for side in options.only] for _ in range(options.runs)]
    for side, results in zip(options.only, zip(*runs, strict=True), strict=True):
        print(f"{side:<16}{spread([seconds for seconds, _ in results])} s, {results[0][1]:.0%} padding", flush=True)
    for side in () if options.no_kills else options.only:
        print(
            "{:<16}killed after {} rows, it did {} again".format(side, *rows_done_twice(side, manifest, options.rows))
        )


if __name__ == "__main__":
    main()
