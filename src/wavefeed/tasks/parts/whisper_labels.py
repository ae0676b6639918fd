"""Whisper's training sequences, as section 2.3 of its paper (arXiv 2212.04356) and its decoder have them.

    plain      SOT language task NOTIMESTAMPS text EOT
    timed      SOT language task <start> text <end> <start> text <end> EOT
    no speech  SOT NOSPEECH EOT

Any of them may follow `PREVIOUS text`, which is context and is not trained on.
"""

import math
import re
from typing import Any, NamedTuple

from wavefeed.errors import Error, SettingError, one_of
from wavefeed.manifests.annotations.segment import IS_CUT, times_of, with_usual_keys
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


class Timed(NamedTuple):
    """A stretch of text. One without an end is cut by the window, and is given by its start alone."""

    start: float
    end: float | None
    text: str


def has_time_marks(text: str) -> bool:
    return "<|" in text and _TIME_MARK.search(text) is not None


def timed_in_text(text: str) -> list[Timed]:
    """The stretches of a transcript that spells its times, as in "<|0.00|> Hello.<|1.20|>"."""
    before, *parts = _TIME_MARK.split(text)
    timed = []
    for start, spoken, *rest in (parts[first : first + 4] for first in range(0, len(parts), 4)):
        end, after = rest or (None, spoken)
        before += after
        timed.append(Timed(float(start), None if end is None else float(end), spoken.strip()))
    if before.strip() or any(own.end is not None and own.end < own.start for own in timed):
        raise Error("its text spells times, but not as '<|start|> text <|end|>' throughout. Mend or remove them.")
    return timed


def timed_in_segments(segments: Any, text: str, seconds: float) -> list[Timed]:
    """The stretches of a row's `segments` that have text. They must say what the row's own `text` does."""
    timed = []
    for item in with_usual_keys(segments):
        times = times_of(item) if isinstance(item, dict) else None
        if times is None or not isinstance(item.get("text"), str) or item.get(IS_CUT):
            raise Error(
                "timestamps need each of its segments whole, with a start, an end and text. Make the rows with "
                "corpus.windows(30)."
            )
        timed.append(Timed(times[0], seconds if times[1] is None else times[1], item["text"].strip()))
    if "".join(text.split()) != "".join(word for own in timed for word in own.text.split()):
        raise Error(
            "its text is not that of its segments, from which timed labels are made. To change both, use "
            "corpus.segments().with_columns(text=...).windows(30)."
        )
    return sorted((own for own in timed if own.text), key=lambda own: own.start)


class Sequences:
    """Makes the parts of a sequence with one model's tokenizer."""

    def __init__(self, tokenizer: Any, allowed_special: AllowedSpecial) -> None:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        vocabulary = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
        special = ((token[2:-2], number) for token, number in vocabulary.items() if token.startswith("<|"))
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
        """The language's and the task's tokens."""
        one_of("task", task, TASKS)
        if self.is_english_only:  # such a model was trained without either token
            return []
        if not language:
            raise Error("its language is unknown. Pass language= to the task, or give the corpus a `language` column.")
        number = self.language(language)
        if number is None:
            raise SettingError(
                f"{language!r} is not one of this model's languages. Give a code such as 'de', or a name."
            )
        return [number, self._special[task]]

    def language(self, tag: str) -> int | None:
        """A language's token, if the model has one."""
        name = tag.lower().strip("<|> ")
        return self._languages.get(name, self._languages.get(language_code(name)))

    def spelling(self, number: int) -> str:
        return next(f"<|{name}|>" for name, other in self._special.items() if other == number)

    def spaced(self, text: str) -> str:
        """Return a text as the model learnt it: after a space, unless its script has no spaces."""
        return text if not self.always_spaced and _WITHOUT_SPACES.match(text) else f" {text}"

    def plain(self, prefix: list[int], text: str) -> list[int]:
        return [*prefix, self._untimed, *self.encode(text), self.end]

    def timed(self, prefix: list[int], stretches: list[Timed], scale: float = 1.0) -> list[int]:
        """The times are multiplied by `scale`, for a change of speed."""
        first_time = self._untimed + 1  # a tokenizer may lack the times' names, and then gives EOT for them
        ids = list(prefix)
        for start, end, text in _in_ticks(stretches, scale):
            ids.append(first_time + int(start))
            if end is not None:
                ids += [*self.encode(self.spaced(text)), first_time + int(end)]
        return [*ids, self.end]

    def no_speech(self) -> list[int]:
        return [self._token("nospeech", "nocaptions"), self.end]

    def before_labels(self, context: str, room: int) -> tuple[list[int], int]:
        """All that the decoder is given first, with at most `room` more tokens than SOT; and how many are context."""
        most = min(_CONTEXT_TOKENS, room - 1)
        ids = self.encode(self.spaced(context))[-most:] if context and most > 0 else []
        lead = [self._token("startofprev"), *ids] if ids else []
        return [*lead, self._token("startoftranscript")], len(ids)

    def _token(self, *names: str) -> int:
        number = next((self._special[name] for name in names if name in self._special), None)
        if number is None:
            raise SettingError(f"this tokenizer lacks <|{names[0]}|>. Give a Whisper model's own.")
        return number


def _in_ticks(stretches: list[Timed], scale: float) -> list[Timed]:
    """The stretches with times that never go back, each with its end after its start. Those that overlap are joined."""

    def tick(seconds: float) -> int:
        return min(max(math.floor(seconds * scale / _TICK_SECONDS + 0.5), 0), _LAST_TICK)

    result: list[Timed] = []
    reached = 0
    for stretch in stretches:
        start = tick(stretch.start)
        if stretch.end is None:
            result.append(Timed(max(start, reached), None, ""))
        elif result and (start < reached or reached == _LAST_TICK):
            reached = max(reached, tick(stretch.end))
            result[-1] = Timed(result[-1].start, reached, f"{result[-1].text} {stretch.text}")
        else:
            start = min(start, _LAST_TICK - 1)
            reached = max(tick(stretch.end), start + 1)
            result.append(Timed(start, reached, stretch.text))
    return result
