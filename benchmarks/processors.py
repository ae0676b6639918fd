"""Hugging Face's processors, under wavefeed's tasks and under a DataLoader that calls them.

Each has its default extractor, and SmolLM2's tokenizer or one of characters in place of the model's own.
"""

import json
import string
import tempfile
from pathlib import Path
from typing import Any

import transformers as hf

import wavefeed as wf
from benchmarks.corpus import RATE
from benchmarks.loaders import BATCH_SECONDS, WHISPER_ROWS

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Transcribe speech to text."


def qwen2_audio() -> Any:
    tokenizer = hf.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.add_tokens(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], special_tokens=True)
    return hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)


def parakeet() -> Any:
    return hf.ParakeetProcessor(hf.ParakeetFeatureExtractor(), hf.AutoTokenizer.from_pretrained(TOKENIZER))


def w2v_bert() -> Any:
    tokens = ["<pad>", "<unk>", "|", *string.ascii_letters]
    with tempfile.TemporaryDirectory() as folder:
        vocabulary = Path(folder, "vocab.json")
        vocabulary.write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
        return hf.Wav2Vec2BertProcessor(hf.SeamlessM4TFeatureExtractor(), hf.Wav2Vec2CTCTokenizer(vocabulary))


PROCESSORS = {"qwen2-audio": qwen2_audio, "parakeet": parakeet, "w2v-bert": w2v_bert}


def ours(name: str, manifest: Path, workers: int) -> Any:
    processor = PROCESSORS[name]()
    if name == "qwen2-audio":
        task = wf.tasks.Chat(processor, prompt=PROMPT)
        return wf.Loader(wf.open(manifest), task, batch_rows=WHISPER_ROWS, workers=workers)
    return wf.Loader(wf.open(manifest), wf.tasks.Processor(processor), batch_seconds=BATCH_SECONDS, workers=workers)


def plain(name: str, manifest: Path, workers: int) -> Any:
    """The processor takes one row at a time, so that it works on no padding but its own."""
    import torch
    from threadpoolctl import threadpool_limits
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader

    from benchmarks.plain import Clips

    torch.set_num_threads(1)
    threadpool_limits(1)
    processor = PROCESSORS[name]()
    is_chat = name == "qwen2-audio"

    def example(samples: Any, text: str) -> Any:
        if is_chat:
            question = [{"type": "audio", "audio": "clip"}, {"type": "text", "text": PROMPT}]
            turns = [{"role": "user", "content": question}, {"role": "assistant", "content": text}]
            text = processor.apply_chat_template(turns, tokenize=False)
        return processor(text=[text], audio=[samples], sampling_rate=RATE, return_tensors="pt")

    def collate(items: list[Any]) -> dict[str, Any]:
        return {key: pad_sequence([item[key][0] for item in items], batch_first=True) for key in items[0]}

    clips = Clips(manifest, example)
    budget: dict[str, Any] = {"batch_rows": WHISPER_ROWS} if is_chat else {"batch_seconds": BATCH_SECONDS}
    plan = wf.Plan([row["duration"] for row in clips.rows], **budget)
    return DataLoader(clips, batch_sampler=plan, collate_fn=collate, num_workers=workers, persistent_workers=True)
