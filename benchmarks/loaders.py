"""Every loader that is raced, by name. Each imports only what it needs, as it runs in a process of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

BATCH_SECONDS, WHISPER_ROWS = 200, 16
WHISPER = "openai/whisper-tiny"
PROCESSORS = {"qwen2-audio": "Qwen2-Audio", "parakeet": "Parakeet", "w2v-bert": "Wav2Vec2-BERT"}
_FEATURE_KEYS = ("speech", "inputs", "input_features", "target")


def main_tensor(batch: Any) -> Any:
    """The tensor that has a line for each of the batch's rows."""
    return next(batch[key] for key in _FEATURE_KEYS if key in batch)


def epoch_of(loader: Any, number: int) -> Iterator[Any]:
    """One epoch's batches. A value of each page is read, so that no loader gains by mapping lazily."""
    sampler = getattr(loader, "sampler", None)
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(number)
    for batch in loader:
        main_tensor(batch).numpy().ravel()[::1024].sum()
        yield batch


def ours(path: Path, workers: int | None, augment: Any = (), batch_seconds: float = BATCH_SECONDS) -> Any:
    import wavefeed as wf

    task = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80), augment=augment)
    return wf.Loader(wf.open(path), task, batch_seconds=batch_seconds, workers=workers)


def ours_augmented(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    noise = wf.augment.Noise(wf.open(manifest.with_name("noises.jsonl")))
    return ours(manifest, workers, [wf.augment.Speed(), noise, wf.augment.SpecAugment()])


def ours_reverberated(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    reverb = wf.augment.Reverb(wf.open(manifest.with_name("responses.jsonl")))
    noise = wf.augment.Noise(wf.open(manifest.with_name("mp3-noises.jsonl")))
    return ours(manifest, workers, [wf.augment.Speed(), reverb, noise, wf.augment.SpecAugment()])


def lhotse_reverberated(manifest: Path, workers: int) -> Any:
    from benchmarks import peers

    transforms = peers.augmentations(manifest.with_name("mp3-noises.jsonl"), manifest.with_name("responses.jsonl"))
    return peers.lhotse_loader(peers.cuts_in(manifest), BATCH_SECONDS, workers, **transforms)


def ours_whisper(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    return wf.Loader(wf.open(manifest), wf.tasks.Whisper(_processor()), batch_rows=WHISPER_ROWS, workers=workers)


def ours_s2s(manifest: Path, workers: int) -> Any:
    import wavefeed as wf

    corpus = wf.open(manifest.with_suffix(".tsv"))
    return wf.Loader(corpus, wf.tasks.SpeechToSpeech(), batch_seconds=BATCH_SECONDS, workers=workers)


def lhotse(manifest: Path, workers: int, *, augmented: bool = False, batch_seconds: float = BATCH_SECONDS) -> Any:
    from benchmarks import peers

    transforms = peers.augmentations(manifest.with_name("noises.jsonl")) if augmented else {}
    return peers.lhotse_loader(peers.cuts_in(manifest), batch_seconds, workers, **transforms)


def dali(manifest: Path, batch_seconds: float, workers: int) -> Any:
    from benchmarks.dali_peer import DaliLoader

    return DaliLoader(manifest, batch_seconds, workers)


def spdl(manifest: Path, batch_seconds: float, workers: int) -> Any:
    from benchmarks.spdl_peer import SpdlLoader

    return SpdlLoader(manifest, batch_seconds, workers)


def _plain() -> Any:
    from benchmarks import plain

    return plain


def _for_processor(side: str, name: str, manifest: Path, workers: int) -> Any:
    from benchmarks import processors

    return getattr(processors, side)(name, manifest, workers)


def _processor() -> Any:
    import transformers

    return transformers.WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")


LOADERS: dict[str, Callable[[Path, int], Any]] = {
    "ours": ours,
    "ours-augmented": ours_augmented,
    "ours-reverberated": ours_reverberated,
    "lhotse-reverberated": lhotse_reverberated,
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
    **{f"{side}-{name}": partial(_for_processor, side, name) for side in ("ours", "plain") for name in PROCESSORS},
}

SHAPE_LOADERS: dict[str, Callable[[Path, float, int], Any]] = {
    "ours": lambda manifest, budget, workers: ours(manifest, workers, batch_seconds=budget),
    "lhotse": lambda manifest, budget, workers: lhotse(manifest, workers, batch_seconds=budget),
    "dali": dali,
    "spdl": spdl,
}
