"""The options and the training loop that the examples share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import wavefeed as wf

DEMO = Path(wf.__file__).with_name("demo") / "corpus" / "manifest.jsonl"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def setup(description: str | None, *, has_demo: bool = True) -> tuple[wf.Corpus, int]:
    """The corpus and the number of epochs that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    if has_demo:
        parser.add_argument("manifest", nargs="?", default=DEMO, help="audio and text; by default the demo corpus")
    else:
        parser.add_argument("manifest", help="a corpus as described above")
    parser.add_argument("--rows", type=int, default=8, help="how many of its rows to use")
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    torch.manual_seed(0)
    return wf.open(options.manifest)[: options.rows], options.epochs


def train(
    model: torch.nn.Module, loader: wf.Loader, loss_of: Callable[[wf.Batch], torch.Tensor], *, epochs: int, rate: float
) -> None:
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    model.to(DEVICE).train()
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            loss = loss_of(batch.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")


def small_qwen2_audio() -> tuple[Any, Any]:
    """Return a processor, and an untrained model that runs on a laptop."""
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], special_tokens=True)
    encoder = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
    decoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": len(tokenizer)}
    decoder |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    audio_id = tokenizer.convert_tokens_to_ids("<|AUDIO|>")
    config = hf.Qwen2AudioConfig(audio_config=encoder, text_config=decoder, audio_token_index=audio_id)
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)
    return processor, hf.Qwen2AudioForConditionalGeneration(config)
