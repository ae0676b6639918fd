"""Converting cues, as shown on a screen, to segments, as spoken. Every subtitle format uses this module."""

import html
import re
from itertools import groupby, pairwise
from typing import NamedTuple

from wavefeed.limits import CUE_CHARACTERS
from wavefeed.manifests.annotations.segment import OPEN_END, BadLine, Segment, segment

_MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[cibusv]|lang|ruby|rt|font|span)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[ibu]\}|\{y:\w+\}"
    r"|\[SPEAKER_TURN\]|\[BLANK_AUDIO\]|\x1b\[[\d;]*m|[\u200b\u200e\u200f\u202a-\u202e\ufeff]",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"\n|<br\s*/?>|\\N")
_HIGHLIGHT = re.compile(r"<(u|b|font)(?:\s[^<>]*)?>.*?</\1>|\{\\1c&[^{}]*\}.*?\{\\r\}", re.IGNORECASE | re.DOTALL)
_ENTITY = re.compile(r"&(?:amp;(?=#))?(#\d{1,7}|#x[0-9a-f]{1,6}|\w{2,8});", re.IGNORECASE)
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s++([^<>]++)>")
_TURN_MARK = re.compile(r"(?:^|(?<= ))>>+(?: |$)")
_TOOL_LABEL = re.compile(r"(?i:\[\[([^][]+)\]\]|\[([^][]+)\]:|[(\[](speaker[ _]?[\w?]+)[)\]]|(speaker[ _]?\d+):)\s*")
_NAME_LABEL = re.compile(r"([^\W\d][\w.'-]*(?: [\w.'-]+){0,3}): (?=\S)")
_FLASH_SECONDS = 0.02  # YouTube shows each finished line once more, for 10 ms
_ADJOINING_SECONDS = 0.05
_NEARLY_ALL = 0.8


class Cue(NamedTuple):
    """Text that is shown for a time span, with any markup."""

    start: float
    end: float
    lines: list[str]
    speaker: str | None = None
    highlight: int | None = None
    """The offset in the text without markup at which a highlighted part begins."""

    @property
    def text(self) -> str:
        return " ".join(self.lines)


def segments_from_cues(cues: list[Cue]) -> list[Segment]:
    """Return the segments for these cues, in time order, so that each spoken word appears once."""
    cues = _with_speakers([_cleaned(cue) for cue in sorted(cues, key=lambda cue: cue[:2])])
    for step in (_without_highlights, _with_equal_times_joined, _without_rolling, _without_growing):
        cues = step(cues)
    if not _stay_on_screen(cues):
        return [segment(cue.start, cue.end, cue.text, cue.speaker) for cue in cues]
    ended = [segment(cue.start, min(cue.end, after.start), cue.text, cue.speaker) for cue, after in pairwise(cues)]
    last = cues[-1]
    return [*ended, segment(last.start, last.end, last.text, last.speaker) | {OPEN_END: True}]


def without_speaker_labels(text: str) -> str:
    """Return a transcript without the label that a diarization tool puts before each line."""
    lines = text.split("\n")
    if not all(map(_TOOL_LABEL.match, filter(None, lines))):
        return text
    return "\n".join(_TOOL_LABEL.sub("", line, count=1) for line in lines)


def _without_markup(text: str) -> str:
    text = _ENTITY.sub(lambda found: html.unescape(f"&{found[1]};"), _MARKUP.sub("", text))
    return " ".join(_TURN_MARK.sub("", text.replace("\\h", " ")).split())


def _cleaned(cue: Cue) -> Cue:
    written = "\n".join(cue.lines)
    if len(written) > CUE_CHARACTERS:
        raise BadLine(1, f"the cue at {cue.start:g} s is past the limit of {CUE_CHARACTERS:,} characters. Split it.")
    voices = {html.unescape(name).strip() for name in _VOICE.findall(written)}
    lines = list(filter(None, map(_without_markup, _LINE_BREAK.split(written))))
    highlighted = _HIGHLIGHT.search(written)
    is_part = highlighted and _without_markup(highlighted[0]) != " ".join(lines)
    highlight = len(_without_markup(written[: highlighted.start()])) if highlighted and is_part else None
    return Cue(cue.start, cue.end, lines, voices.pop() if len(voices) == 1 else cue.speaker, highlight)


def _with_speakers(cues: list[Cue]) -> list[Cue]:
    """Move speaker labels from the cues' text to their `speaker`.

    A name before a colon may also be spoken. It counts as a label only if nearly all cues have one, or if the name is
    in capitals and the rest of the line is not.
    """
    names = [found[1] for cue in cues if (found := _NAME_LABEL.match(cue.text))]
    all_have_names = len(names) >= max(3, _NEARLY_ALL * len(cues)) and len(set(names)) < len(names)

    def labelled(cue: Cue) -> Cue:
        lines, speakers = [], set()
        for number, line in enumerate(cue.lines):
            found = _TOOL_LABEL.match(line)
            if not found and (name := _NAME_LABEL.match(line)):
                is_capitals = name[1].isupper() and len(name[1]) > 2 and not line.isupper()
                found = name if is_capitals or (all_have_names and not number) else None
            if found:
                speakers.add(next(filter(None, found.groups())))
            lines.append(line[found.end() :] if found else line)
        speaker = speakers.pop() if len(speakers) == 1 else cue.speaker
        return cue._replace(lines=list(filter(None, lines)), speaker=speaker)

    return list(map(labelled, cues))


def _adjoins(before: Cue, cue: Cue) -> bool:
    return cue.start <= before.end + _ADJOINING_SECONDS


def _without_highlights(cues: list[Cue]) -> list[Cue]:
    """Join the cues that show one sentence while a highlight moves through it. A pause has no highlight."""
    kept: list[Cue] = []
    for cue in cues:
        last = kept[-1] if kept else None
        if last and last.highlight is not None and (last.text, last.speaker) == (cue.text, cue.speaker):
            is_next = _adjoins(last, cue) if cue.highlight is None else cue.highlight > last.highlight
            if is_next:
                kept[-1] = last._replace(end=max(last.end, cue.end), highlight=cue.highlight or last.highlight)
                continue
        kept.append(cue)
    return kept


def _with_equal_times_joined(cues: list[Cue]) -> list[Cue]:
    """Join cues that have the same times. If all cues come in pairs, they are two languages, and stay separate."""
    runs = [list(run) for _, run in groupby(cues, lambda cue: (cue.start, cue.end, cue.speaker))]
    runs = [list({cue.text: cue for cue in run}.values()) for run in runs]
    if len(runs) > 3 and all(len(run) == 2 for run in runs):
        return [cue for run in runs for cue in run]
    return [run[0]._replace(lines=[line for cue in run for line in cue.lines]) for run in runs]


def _without_rolling(cues: list[Cue]) -> list[Cue]:
    """Keep only the new text of rolling captions. In other captions, a repeated line was really said twice."""
    counts = [_repeated_lines(*pair) for pair in pairwise(cues)]
    has_flashes = any(count and _is_flash(cue) for count, cue in zip(counts, cues[1:], strict=True))
    if not has_flashes and sum(map(bool, counts)) < max(2, len(cues) / 2):
        by_words = [cue._replace(lines=cue.text.split()) for cue in cues]  # some converters join a cue's lines
        counts = [_repeated_lines(*pair) for pair in pairwise(by_words)]
        if sum(count > 1 for count in counts) < max(3, len(cues) / 2):
            return cues
        cues = by_words
    kept = cues[:1]
    for count, cue in zip(counts, cues[1:], strict=True):
        kept.append(cue._replace(lines=cue.lines[count:]))
    return [cue for cue in kept if cue.lines]


def _repeated_lines(before: Cue, cue: Cue) -> int:
    """Return how many of the cue's first lines repeat the last lines of the previous cue."""
    max_count = min(len(before.lines), len(cue.lines) - (not _is_flash(cue))) if _adjoins(before, cue) else 0
    return next((count for count in range(max_count, 0, -1) if cue.lines[:count] == before.lines[-count:]), 0)


def _is_flash(cue: Cue) -> bool:
    return cue.end - cue.start <= _FLASH_SECONDS


def _without_growing(cues: list[Cue]) -> list[Cue]:
    """Join three or more cues that each add words to the previous cue, as live captions do."""
    runs: list[list[Cue]] = []
    for cue in cues:
        last = runs[-1][-1] if runs else None
        if last and last.text and _adjoins(last, cue) and cue.text.startswith(f"{last.text} "):
            runs[-1].append(cue)
        else:
            runs.append([cue])
    return [cue for run in runs for cue in (run if len(run) < 3 else [run[-1]._replace(start=run[0].start)])]


def _stay_on_screen(cues: list[Cue]) -> bool:
    """Return whether each cue stays on screen during the next cue, as in YouTube's automatic captions."""
    if any(cue.speaker for cue in cues) or any(cue.start == after.start for cue, after in pairwise(cues)):
        return False
    overlapping = [cue.end > after.start + _ADJOINING_SECONDS for cue, after in pairwise(cues)]
    triples = zip(overlapping, cues, cues[2:], strict=False)
    replaced = sum(overlaps and abs(cue.end - later.start) <= _FLASH_SECONDS for overlaps, cue, later in triples)
    ends_ascend = all(cue.end <= after.end for cue, after in pairwise(cues))
    return replaced >= max(2, len(cues) / 4) or (
        ends_ascend and sum(overlapping) >= max(4, _NEARLY_ALL * len(overlapping))
    )
