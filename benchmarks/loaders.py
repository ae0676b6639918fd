"""Every loader that is raced, by name. Each imports only what it needs, as it runs in a process of its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

BATCH_SECONDS, WHISPER_ROWS = 200, 16
WHISPER = "openai/whisper-tiny"


def ours(path: Path, workers: int | None, augment: Any = ()) -> Any:
    import wavefeed as wf

    task = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80), augment=augment)
    return wf.Loader(wf.open(path), task, batch_seconds=BATCH_SECONDS, workers=workers)


def ours_augmented(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    noise = wf.augment.Noise(wf.open(manifest.with_name("noises.jsonl")))
    return ours(manifest, workers, [wf.augment.Speed(), noise, wf.augment.SpecAugment()])


def ours_whisper(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    return wf.Loader(wf.open(manifest), wf.tasks.Whisper(_processor()), batch_rows=WHISPER_ROWS, workers=workers)


def ours_s2s(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    corpus = wf.open(manifest.with_suffix(".tsv"))
    return wf.Loader(corpus, wf.tasks.SpeechToSpeech(), batch_seconds=BATCH_SECONDS, workers=workers)


def lhotse(manifest: Path, workers: int, *, augmented: bool = False) -> Any:
    from benchmarks import peers

    transforms = peers.augmentations(manifest.with_name("noises.jsonl")) if augmented else {}
    return peers.lhotse_loader(peers.cuts_in(manifest), BATCH_SECONDS, workers, **transforms)


def _plain() -> Any:
    from benchmarks import plain

    return plain


def _processor() -> Any:
    import transformers

    return transformers.WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")


LOADERS: dict[str, Callable[[Path, int], Any]] = {
    "ours": ours,
    "ours-augmented": ours_augmented,
    "ours-whisper": ours_whisper,
    "ours-tar": lambda manifest, workers: ours(manifest.with_name("shards"), workers),
    "ours-s2s": ours_s2s,
    "lhotse": lhotse,
    "lhotse-augmented": lambda manifest, workers: lhotse(manifest, workers, augmented=True),
    "plain": lambda manifest, workers: _plain().fbank_loader(manifest, BATCH_SECONDS, workers),
    "plain-whisper": lambda manifest, workers: _plain().whisper_loader(manifest, _processor(), WHISPER_ROWS, workers),
    "plain-s2s": lambda manifest, workers: _plain().s2s_loader(manifest.with_suffix(".tsv"), BATCH_SECONDS, workers),
    "webdataset": lambda manifest, workers: _plain().webdataset_loader(
        manifest.with_name("shards"), BATCH_SECONDS, workers
    ),
}
