"""Whisper's training sequences, as defined by section 2.3 of its paper (arXiv 2212.04356) and its decoder.

    plain      SOT language task NOTIMESTAMPS text EOT
    timed      SOT language task <start> text <end> <start> text <end> EOT
    no speech  SOT NOSPEECH EOT

Any of them may follow `PREVIOUS text`, which is context and is not trained on.
"""

import math
import re
from typing import Any, NamedTuple

from wavefeed.errors import Error, SettingError, one_of
from wavefeed.manifests.annotations.segment import IS_CUT, times_of, with_standard_keys
from wavefeed.text.encoding import TextEncoder
from wavefeed.text.languages import language_code
from wavefeed.text.special_tokens import AllowedSpecial

TASKS = ("transcribe", "translate")
_ENGLISH_ONLY_EOS = 50_256
_TICK_SECONDS = 0.02
_LAST_TICK = 1500
_CONTEXT_TOKENS = 223
_TIME_MARK = re.compile(r"<\|(\d+(?:\.\d+)?)\|>")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Chinese characters. Korean has spaces.
_WITHOUT_SPACES = re.compile(
    "[\\W\\d_]*[\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
)


class TimedText(NamedTuple):
    """A span of text with its times. A span without an end is truncated by the window, and gets only a start token."""

    start: float
    end: float | None
    text: str


def has_time_marks(text: str) -> bool:
    return "<|" in text and _TIME_MARK.search(text) is not None


def timed_in_text(text: str) -> list[TimedText]:
    """Return the spans of a transcript that contains times, as in "<|0.00|> Hello.<|1.20|>"."""
    before, *parts = _TIME_MARK.split(text)
    timed = []
    for start, spoken, *rest in (parts[first : first + 4] for first in range(0, len(parts), 4)):
        end, after = rest or (None, spoken)
        before += after
        timed.append(TimedText(float(start), None if end is None else float(end), spoken.strip()))
    if before.strip() or any(span.end is not None and span.end < span.start for span in timed):
        raise Error(
            "its text has timestamps, but not all are in the form '<|start|> text <|end|>'. Fix or remove them."
        )
    return timed


def timed_in_segments(segments: Any, text: str, seconds: float) -> list[TimedText]:
    """Return the spans of a row's `segments` that have text. Together they must equal the row's `text`."""
    timed = []
    for item in with_standard_keys(segments):
        times = times_of(item) if isinstance(item, dict) else None
        if times is None or not isinstance(item.get("text"), str) or item.get(IS_CUT):
            raise Error(
                "timestamps need each of its segments whole, with a start, an end and text. Make the rows with "
                "corpus.windows(30)."
            )
        timed.append(TimedText(times[0], seconds if times[1] is None else times[1], item["text"].strip()))
    if "".join(text.split()) != "".join(word for span in timed for word in span.text.split()):
        raise Error(
            "its text differs from the text of its segments, from which timed labels are made. To change both, use "
            "corpus.segments().with_columns(text=...).windows(30)."
        )
    return sorted((span for span in timed if span.text), key=lambda span: span.start)


class Sequences:
    """A builder of the parts of Whisper's sequences, for one model's tokenizer."""

    def __init__(self, tokenizer: Any, allowed_special: AllowedSpecial) -> None:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        vocabulary = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
        special = ((token[2:-2], token_id) for token, token_id in vocabulary.items() if token.startswith("<|"))
        self._special: dict[str, int] = dict(sorted(special))  # so that the task has one fingerprint in all processes
        if not {"endoftext", "notimestamps"} <= self._special.keys():
            raise SettingError("tasks.Whisper takes a Whisper model's processor or tokenizer.")
        self.end = self._special["endoftext"]
        self.is_english_only = self.end == _ENGLISH_ONLY_EOS
        self._untimed = self._special["notimestamps"]
        self.encode = TextEncoder(tokenizer, allowed_special, reserved=range(self.end, self._untimed + _LAST_TICK + 2))
        self.always_spaced = False
        """Whether a text begins with a space in every script."""
        codes = TO_LANGUAGE_CODE | {code: code for code in TO_LANGUAGE_CODE.values()}
        self._languages = {name: self._special[code] for name, code in codes.items() if code in self._special}

    def prefix(self, language: str, task: str) -> list[int]:
        """Return the language token and the task token."""
        one_of("task", task, TASKS)
        if self.is_english_only:  # such a model was trained without either token
            return []
        if not language:
            raise Error("its language is unknown. Pass language= to the task, or give the corpus a `language` column.")
        token_id = self.language(language)
        if token_id is None:
            raise SettingError(
                f"{language!r} is not one of this model's languages. Give a code such as 'de', or a name."
            )
        return [token_id, self._special[task]]

    def language(self, tag: str) -> int | None:
        """Return a language's token id, or None if the model lacks the language."""
        name = tag.lower().strip("<|> ")
        return self._languages.get(name, self._languages.get(language_code(name)))

    def spelling(self, token_id: int) -> str:
        return next(f"<|{name}|>" for name, other in self._special.items() if other == token_id)

    def spaced(self, text: str) -> str:
        """Return the text as the model learnt it: after a space, unless its script has no spaces."""
        return text if not self.always_spaced and _WITHOUT_SPACES.match(text) else f" {text}"

    def plain(self, prefix: list[int], text: str) -> list[int]:
        return [*prefix, self._untimed, *self.encode(text), self.end]

    def timed(self, prefix: list[int], spans: list[TimedText], scale: float = 1.0) -> list[int]:
        """Return labels with timestamps. The times are multiplied by `scale`, for a change of speed."""
        first_time = self._untimed + 1  # some tokenizers lack the timestamp tokens, and return EOT for them
        ids = list(prefix)
        for start, end, text in _in_ticks(spans, scale):
            ids.append(first_time + int(start))
            if end is not None:
                ids += [*self.encode(self.spaced(text)), first_time + int(end)]
        return [*ids, self.end]

    def no_speech(self) -> list[int]:
        return [self._token("nospeech", "nocaptions"), self.end]

    def before_labels(self, context: str, room: int) -> tuple[list[int], int]:
        """Return the tokens that precede the labels, and how many of them are context.

        They are SOT and at most `room` other tokens.
        """
        max_context = min(_CONTEXT_TOKENS, room - 1)
        ids = self.encode(self.spaced(context))[-max_context:] if context and max_context > 0 else []
        lead = [self._token("startofprev"), *ids] if ids else []
        return [*lead, self._token("startoftranscript")], len(ids)

    def _token(self, *names: str) -> int:
        token_id = next((self._special[name] for name in names if name in self._special), None)
        if token_id is None:
            raise SettingError(f"this tokenizer lacks <|{names[0]}|>. Pass a Whisper model's tokenizer.")
        return token_id


def _in_ticks(spans: list[TimedText], scale: float) -> list[TimedText]:
    """Return the spans with times in ticks that never decrease, each end after its start. Overlaps are joined."""

    def tick(seconds: float) -> int:
        return min(max(math.floor(seconds * scale / _TICK_SECONDS + 0.5), 0), _LAST_TICK)

    result: list[TimedText] = []
    reached = 0
    for span in spans:
        start = tick(span.start)
        if span.end is None:
            result.append(TimedText(max(start, reached), None, ""))
        elif result and (start < reached or reached == _LAST_TICK):
            reached = max(reached, tick(span.end))
            result[-1] = TimedText(result[-1].start, reached, f"{result[-1].text} {span.text}")
        else:
            start = min(start, _LAST_TICK - 1)
            reached = max(tick(span.end), start + 1)
            result.append(TimedText(start, reached, span.text))
    return result
