"""Tokenizers. Hugging Face's and SentencePiece's are used as they are; characters need `CharTokenizer`."""

from wavefeed.text.characters import CharTokenizer
from wavefeed.text.encoding import Encoder

__all__ = ["CharTokenizer", "Encoder"]
