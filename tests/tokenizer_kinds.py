"""Tokenizers of the kinds that trip loaders up: small ones made here, and published ones for the slow tests."""

import io
from functools import cache

import pytest
import sentencepiece
import tokenizers
import transformers

SENTENCES = [
    "USER: INSTRUCTION: Transcribe speech to text. INPUT: ASSISTANT: SYSTEM:",
    "<Speech></Speech><SpeechHere> Describe the music in detail. system user assistant",
    "the quick brown fox jumps over a lazy dog, From 0 to 1234567890",
] * 20
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_bpe(extra=(), **options):
    model = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *extra]
    model.train_from_iterator(SENTENCES, vocab_size=500, special_tokens=special, show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=model._tokenizer, eos_token="<|endoftext|>", **options)


def sentence_piece():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=model, vocab_size=90, model_type="bpe", minloglevel=2
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


_SMALL = {
    "bpe without pad": byte_bpe,
    "bpe whose pad is eos": lambda: byte_bpe(pad_token="<|endoftext|>"),
    "bpe with a chat template": lambda: byte_bpe(chat_template=CHATML),
    "sentencepiece": sentence_piece,
}
_PUBLISHED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small"]
KINDS = [*_SMALL, *(pytest.param(name, marks=pytest.mark.slow) for name in _PUBLISHED)]


@cache
def tokenizer_of(kind):
    return _SMALL[kind]() if kind in _SMALL else transformers.AutoTokenizer.from_pretrained(kind)


def assert_supervised(tokenizer, labels, answer, *, chat=False):
    """The labels that count decode to exactly the answer and its end token."""
    *ids, end = labels[labels != -100].tolist()
    assert tokenizer.decode(ids) == answer
    if chat and getattr(tokenizer, "chat_template", None):
        assert tokenizer.decode([end]) == "<|im_end|>"
    else:
        assert end == (
            tokenizer.eos_id()
            if isinstance(tokenizer, sentencepiece.SentencePieceProcessor)
            else tokenizer.eos_token_id
        )
