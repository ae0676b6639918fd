"""Tokenizers.

Wherever a task takes a tokenizer, you can pass one from Hugging Face, SentencePiece or NeMo, or any object with
`encode(str) -> list[int]`. For a list of characters, use `CharTokenizer`.

A tokenizer's settings for padding, truncation and sampling are not applied. Special tokens such as BOS and EOS are
added only where a task's documentation says so. `Encoder` applies the same rules in a custom task.
"""

from wavefeed.text.characters import CharTokenizer
from wavefeed.text.encoding import Encoder

__all__ = ["CharTokenizer", "Encoder"]
