"""The batch of a text-to-speech model such as CSM or Dia. The processor makes all of it, including the labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from wavefeed.audio.samples import Samples
from wavefeed.tasks.parts.processors.trials import ProcessorOutput, call_processor

_SPEAKER = "0"


def spoken_batch(
    processor: Any, options: Mapping[str, Any], clips: list[Samples], texts: Sequence[str] | None = None, seed: int = 0
) -> ProcessorOutput:
    """Return the processor's batch. `seed` seeds torch's generator, which CSM's processor uses to choose frames."""
    import torch

    texts = ["a"] * len(clips) if texts is None else texts
    if getattr(processor, "chat_template", None):
        texts = [_as_turn(processor, text) for text in texts]
    if hasattr(processor, "apply_audio_delay"):
        options = {"generation": False, **options}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        return call_processor(processor, text=list(texts), audio=clips, output_labels=True, **options)


def _as_turn(processor: Any, text: str) -> str:
    content = [{"type": "text", "text": text}, {"type": "audio", "path": "clip"}]
    return str(processor.apply_chat_template([{"role": _SPEAKER, "content": content}], tokenize=False))
