"""Converting a transcript to a recogniser's labels, depending on the kind of loss."""

from typing import Any

import numpy as np

from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.tasks.parts.layout import Arrays
from wavefeed.text.encoding import TextEncoder, special_id, wrapping
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial

_CTC_PROCESSORS = ("Wav2Vec2Bert", "Lasr")


class RecogniserLabels:
    """A builder of a recogniser's labels.

    CTC takes only the text's tokens. A transducer takes the same, and its decoder's inputs. A decoder's labels end with
    EOS.
    """

    def __init__(self, processor: Any, loss: str | None, eos_id: int | None, allowed_special: AllowedSpecial) -> None:
        tokenizer = processor.tokenizer
        self._blank: str | None = getattr(processor, "blank_token", None)
        self.loss = _loss_of(processor) if loss is None else loss
        one_of("loss", self.loss, ("ctc", "tdt", "rnnt") if self._blank else ("ctc", "decoder"))
        self.encode = TextEncoder(tokenizer, allowed_special)
        self._before: list[int] = []
        self._after: list[int] = []
        self.padding: dict[str, float] = {"labels": IGNORED}
        if self._blank:
            # These models find a row's length by its padding: RNN-T by the blank, and the others by the pad id.
            pad = tokenizer.pad_token_id
            self.padding = {
                "labels": processor.blank_token_id if self.loss == "rnnt" else pad,
                "decoder_input_ids": pad,
            }
        if self.loss == "decoder":
            self._before, self._after = _ends_for_decoder(tokenizer, eos_id)
        elif eos_id is not None:
            raise SettingError(f"eos_id= is for a model with a decoder, but loss={self.loss!r}.")

    def for_text(self, text: str) -> Arrays:
        escaped = self.encode.special.escaped(text)
        arrays = {"labels": np.array(self._before + self.encode(text) + self._after, np.int64)}
        if self._blank:
            arrays["decoder_input_ids"] = np.array(self.encode.of_escaped(self._blank + escaped), np.int64)
        return arrays

    @property
    def added_tokens(self) -> int:
        """The number of labels that are added to the text's tokens."""
        return len(self._before) + len(self._after)

    def count(self, labels: Any) -> int | None:
        """Return the number of items that the loss is averaged over, or None for the rows.

        CTC and TDT divide each row's loss by its number of tokens, and then average over the rows.
        """
        return None if self.loss in ("ctc", "tdt") else int((labels != self.padding["labels"]).sum())


def _loss_of(processor: Any) -> str:
    if blank := getattr(processor, "blank_token", None):
        has_blank = blank in processor.tokenizer.get_vocab()
        return getattr(processor, "decoder_type", None) or ("tdt" if has_blank else "ctc")
    is_ctc = "CTC" in type(processor.tokenizer).__name__ or type(processor).__name__.startswith(_CTC_PROCESSORS)
    return "ctc" if is_ctc else "decoder"


def _ends_for_decoder(tokenizer: Any, eos_id: int | None) -> tuple[list[int], list[int]]:
    """Return the ids before and after the text's tokens. The model adds its start token itself.

    Moonshine's tokenizer declares neither <s> nor </s> as BOS or EOS. It writes <s>, but not </s>.
    """
    vocabulary = tokenizer.get_vocab()
    bos = special_id(tokenizer, "bos")
    bos = vocabulary.get("<s>") if bos is None else bos
    eos = special_id(tokenizer, "eos") if eos_id is None else whole_number("eos_id", eos_id, minimum=0)
    eos = vocabulary.get("</s>") if eos is None else eos
    if eos is None:
        raise SettingError("the tokenizer has no end token. Give its id as eos_id=, or for a CTC model, loss='ctc'.")
    before, after = wrapping(tokenizer)
    return before[1:] if before[:1] == [bos] else before, after if eos in after else [*after, eos]
