"""Transcripts that were not read, and text that is not a transcript."""

import re

from wavefeed.manifests import conversations
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.roles import normalized_name, role_of
from wavefeed.opening.misreadings.sample import Misreading, Sample
from wavefeed.storage.addresses import AUDIO_SUFFIXES

UNREAD = "unread_transcripts"
_LIKE_TEXT = re.compile(r"(\w+_)?(te?xt|transcript(ion)?|sentence|words|utterance)(_(?!file|path|id|len|lang)\w+)?")
_FORM = "(raw|norm|normali[sz]ed|clean|cleaned)"
_SURELY_TEXT = re.compile(rf"({_FORM}_)?(te?xt|transcript(ion)?|sentence|wrd)(_{_FORM})?")
_NOT_TRANSCRIPTS = re.compile(r"original_text|(previous|prompt|question|context|description|caption|note|comment)\w*")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LIST = re.compile(r"""\[(".*"|'.*'|\{".*\})\]""", re.DOTALL)
_MIN_ROWS_PER_CLASS = 4


def find_unread_transcripts(sample: Sample) -> Misreading | None:
    columns = sample.table.columns
    if (
        "text" in (*sample.summary.declared, *columns)
        or SEGMENTS in columns
        or conversations.may_hold_conversation(columns)
    ):
        return None
    if sample.summary.unread_transcripts:
        return Misreading(UNREAD, sample.summary.unread_transcripts)
    if "audio" not in columns or "caption" in columns:
        return None
    names = [name for name in _with_words(sample) if _LIKE_TEXT.fullmatch(normalized_name(name))]
    if not names:
        return None
    is_evident = len(names) == 1 and _SURELY_TEXT.fullmatch(normalized_name(names[0]))
    return Misreading(
        UNREAD,
        f"it has no text, but has {' and '.join(map(repr, names))}. Pass columns={{'text': {names[0]!r}}}, or None "
        "for no text.",
        {"text": names[0]} if is_evident else {},
    )


def find_wrong_text(sample: Sample) -> Misreading | None:
    """Find a text column that holds lists, paths or class labels.

    Digits and commands can be transcripts too, so labels are reported only if another column holds the transcripts.
    """
    name = sample.name_of("text")
    if not name or "text" in (*sample.summary.declared, *sample.summary.inferred):
        return None
    if not (texts := list(filter(None, sample.values("text")))):
        return None
    if listed := next((text for text in texts if text.startswith("[") and _LIST.fullmatch(text)), None):
        return Misreading(
            "doubtful_text",
            f"its text, from {name!r}, holds lists such as {listed[:60]!r}. Pass columns={{'text': None}}, and make "
            f"the text from that column with corpus.with_columns(). If the text is right, pass {name!r} in place "
            "of None.",
        )
    is_target = normalized_name(name) == "target"
    are_paths = is_target and all(text.lower().endswith(AUDIO_SUFFIXES) for text in texts)
    if not are_paths and not _are_classes(texts):
        return None
    candidates = [other for other in _with_words(sample) if is_target or role_of(other) == "text"]
    sure = [other for other in candidates if _SURELY_TEXT.fullmatch(normalized_name(other))]
    candidate = next(iter(sure), None) if is_target else None
    candidate = candidate or next(
        (other for other in candidates if _are_sentences(sample.values(other), len(set(texts)))), None
    )
    if not candidate and not are_paths:
        return None
    return Misreading(
        "doubtful_text",
        f"its text, from {name!r}, looks like a label or a path, such as {texts[0]!r}. Pass "
        f"columns={{'text': {candidate!r}}}. If the text is right, pass {name!r} in its place.",
        {"text": candidate if candidate in sure else None} if is_target and (candidate in sure or are_paths) else {},
    )


def _with_words(sample: Sample) -> list[str]:
    """Return the other columns that may hold transcripts."""
    names = (name for name in sample.others if not _NOT_TRANSCRIPTS.fullmatch(normalized_name(name)))
    return [name for name in names if any(isinstance(v, str) and not _NUMBER.fullmatch(v) for v in sample.values(name))]


def _are_classes(texts: list[str]) -> bool:
    distinct = set(texts)
    if all(map(_NUMBER.fullmatch, distinct)):
        return True
    return len(texts) >= _MIN_ROWS_PER_CLASS * len(distinct) and not any(" " in text for text in distinct)


def _are_sentences(values: list[object], classes: int) -> bool:
    """Return whether the values have several words, and vary much more than the classes do."""
    return len({value for value in values if isinstance(value, str) and " " in value}) > max(
        2 * classes, len(values) / 2
    )
