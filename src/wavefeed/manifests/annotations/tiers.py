"""Finding the speech among the tiers of a TextGrid or of ELAN's export."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations

from wavefeed.manifests.annotations.segment import SEGMENTS, Ambiguous, Segment, Timelines, in_time_order, letters_of

_LEVELS = {  # the tier names for each level, the coarsest level first
    "utterances": "utterance|sentence|segment|phrase|transcript|transcription|text|ortho|orthography|tx|trn|speech",
    "words": "word|ort|ort-mau",
    "syllables": "syllable|mas",
    "phones": "phone|phoneme|mau",
}
_NOT_SPEECH = re.compile(
    r"(^|[\W_])(comment|note|remark|translation|transl|gloss|pos|morph|morpheme|lemma|tone|tobi|break|prosody|stress"
    r"|misc|noise|event|gesture|gaze|emotion|label|ipa|phonetic|kan|ft|ge|mb|ref|silence)(e?s)?($|[\W_\d])"
)
_OTHER_TIERS = "other_tiers"
Tier = tuple[str, list[Segment]]


def timelines_of(tiers: Sequence[Tier], chosen: str | None) -> Timelines:
    """Return the coarsest tiers of speech as `segments`, and the finer and other tiers as separate columns.

    A tier is named after its speaker, its level or both, as in "anna - words" or "tx@anna". `chosen` selects the tiers
    of speech with comma-separated names or patterns.
    """
    wanted = [name for name, _ in tiers if chosen and _is_chosen(name, chosen)]
    if chosen and not wanted:
        raise _ambiguous_tiers(f"it has no tier {chosen!r}", [name for name, _ in tiers])
    by_level = defaultdict[str, list[Tier]](list)
    for name, marks in tiers:
        level, speaker = _level_and_speaker(name)
        if chosen:
            level = SEGMENTS if name in wanted else _OTHER_TIERS if level in ("", "utterances") else level
        more = {"tier": name} if level == _OTHER_TIERS else {}
        if marks:
            by_level[level].append((name, [mark | {"speaker": mark["speaker"] or speaker} | more for mark in marks]))
    if not chosen:
        by_level[SEGMENTS] = _speech_among(by_level)
    columns = {level: in_time_order([mark for _, marks in same for mark in marks]) for level, same in by_level.items()}
    return {column: marks for column, marks in columns.items() if marks} | {SEGMENTS: columns.get(SEGMENTS, [])}


def _is_chosen(tier: str, chosen: str) -> bool:
    return tier == chosen or any(fnmatchcase(tier, pattern.strip()) for pattern in chosen.split(","))


def _level_and_speaker(tier: str) -> tuple[str, str | None]:
    """Return the level and the speaker in a tier's name. An unknown name may be a speaker's, and has the level ""."""
    kind, at, speaker = tier.partition("@")
    if not at:
        speaker, _, kind = tier.rpartition(" - ")
    kind = kind.strip().lower()
    level = next((level for level, names in _LEVELS.items() if re.fullmatch(f"({names})s?", kind)), "")
    if not level and _NOT_SPEECH.search(kind):
        level = _OTHER_TIERS
    return level, speaker or (None if level else tier or None)


def _speech_among(by_level: dict[str, list[Tier]]) -> list[Tier]:
    """Remove the tiers of speech from `by_level`, and return them."""
    unknown = by_level.pop("", [])
    coarsest = next((level for level in _LEVELS if by_level.get(level)), None)
    known = by_level[coarsest] if coarsest else []
    names = [name for name, _ in known + unknown]
    if unknown and coarsest in ("utterances", "words"):
        if coarsest == "utterances" or sorted(_letters(unknown)) != sorted(_letters(known)):
            raise _ambiguous_tiers("it is not clear which tiers hold the speech", names)
    elif not unknown and not known and by_level.get(_OTHER_TIERS):
        raise _ambiguous_tiers("no tier is known to hold speech", [name for name, _ in by_level[_OTHER_TIERS]])
    speech = unknown or (by_level.pop(coarsest) if coarsest else [])
    for (_, one), (_, other) in combinations(speech, 2):
        shared = {(mark["start"], mark["end"]) for mark in one} & {(mark["start"], mark["end"]) for mark in other}
        if one[0]["speaker"] is other[0]["speaker"] is None or 2 * len(shared) > min(len(one), len(other)):
            raise _ambiguous_tiers("several tiers describe the same speech", names)
    return speech


def _letters(tiers: Sequence[Tier]) -> str:
    return letters_of([mark for _, marks in tiers for mark in marks])


def _ambiguous_tiers(problem: str, names: Sequence[str]) -> Ambiguous:
    return Ambiguous(
        f"{problem}. Its tiers are {', '.join(map(repr, names))}. Pass columns={{'segments': {''.join(names[:1])!r}}} "
        "with the tier that holds the speech. Separate several names with commas, or use * as a wildcard."
    )
