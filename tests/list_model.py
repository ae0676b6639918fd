"""The operations on a corpus, done on plain lists. Times are whole frames of 20 ms, from the start of a recording."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count, pairwise

FRAME_RATE = 50
_serial = count()


class Refused(Exception):
    """wavefeed must raise an error for this step."""


@dataclass(frozen=True)
class Row:
    id: str
    recording: int
    start: int
    end: int
    group: str
    text: str | None = None
    label: str | None = None
    segments: tuple | None = None
    """Each is (start, end, text, whether the row holds only a part of it)."""
    words: tuple = ()
    """The same for all words that are known, which may reach beyond the row."""
    has_labels: bool = True
    has_pair: bool = True
    is_cut: bool = False
    knows_recording: bool = False
    """Whether the words and frame labels of the whole recording are still at hand."""
    pair_file: object = None
    file: object = None
    file_start: int = 0
    features: int | None = None
    """The row's start when it was prepared."""
    speech: frozenset = frozenset()
    """The spans of all speech around it, whether or not the corpus still has those rows."""
    region: object = None
    part: object = 0
    """Rows of different parts share no window."""
    sources: tuple = ()
    """The name and the weight of its source in each mixture, from the outermost one."""

    @property
    def span(self):
        return self.start, self.end


def within(items, start, end):
    return tuple(
        (max(a, start), min(b, end), text, is_part or a < start or b > end)
        for a, b, text, is_part in items
        if a < end and b > start
    )


def overlap(one, other):
    return one[0] < other[1] and other[0] < one[1]


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def named(stem, row, start, end):
    return f"{stem}@{(start - row.file_start) / FRAME_RATE:g}-{(end - row.file_start) / FRAME_RATE:g}"


def cut(row, start, end, **changes):
    return replace(row, id=named(row.id, row, start, end), start=start, end=end, is_cut=True, features=None, **changes)


def unique(rows, key):
    seen = set()
    return [row for row in rows if key(row) is None or not (key(row) in seen or seen.add(key(row)))]


def as_part(rows, **changes):
    serial = next(_serial)
    return [replace(row, part=(serial, row.part), **changes) for row in rows]


def added(first, second):
    if any(row.sources for row in first + second):
        raise Refused
    return as_part(first) + as_part(second)


def mixed(sources):
    """`sources` gives the rows and the weight for each name."""
    return [
        replace(row, sources=((name, weight), *row.sources))
        for name, (rows, weight) in sources.items()
        for row in as_part(rows)
    ]


def balanced(rows):
    if rows[0].sources:
        raise Refused
    return mixed({name: (group, 1) for name, group in sorted(grouped(rows, lambda row: row.group).items())})


def epoch_rows(rows, depth=0):
    """The rows that an epoch takes of each source, for weights by rows and until="all"."""
    if len(rows[0].sources) == depth:
        return {"/".join(name for name, _ in rows[0].sources): len(rows)}
    parts = {key: epoch_rows(group, depth + 1) for key, group in grouped(rows, lambda row: row.sources[depth]).items()}
    scale = max(sum(inner.values()) / weight for (_, weight), inner in parts.items())
    return {
        name: size * scale * weight / sum(inner.values())
        for (_, weight), inner in parts.items()
        for name, size in inner.items()
    }


def groups_of_shared_audio(rows):
    groups = 0
    for recording in grouped(rows, lambda row: row.recording).values():
        groups += len(runs_of(recording))
    return groups


def without(rows, test):
    """An overlap of 0.1 s is rounding."""

    def shared_frames(row, other):
        return (row.recording == other.recording) * (min(row.end, other.end) - max(row.start, other.start))

    return [row for row in rows if all(shared_frames(row, other) <= 5 for other in test)]


def runs_of(rows):
    """The rows in groups that overlap, in the order of time."""
    runs = []
    for row in sorted(rows, key=lambda row: row.span):
        if runs and row.start < max(other.end for other in runs[-1]):
            runs[-1].append(row)
        else:
            runs.append([row])
    return runs


def reach(rows):
    return rows[0].start, max(row.end for row in rows)


def tracks_of(rows):
    return grouped(rows, lambda row: (row.part, row.file, row.region)).values()


def is_parted(before, after, present):
    """Whether speech that is not present lies between two runs."""
    pause = reach(before)[1], after[0].start
    return any(overlap(pause, span) or span[:2] == pause for row in before + after for span in row.speech - present)


def trimmed(rows):
    """Each row is a frame shorter at both ends. What it knows of missing speech stays."""
    speech = {}
    for track in tracks_of(rows):
        present = {row.span for row in track}
        known = {(start + 1, end - 1) for start, end in present}
        for row in track:
            is_overlapped = any(overlap(row.span, span) for span in row.speech - present)
            speech[row] = known | ({(row.start + 1, row.end - 1, "missing")} if is_overlapped else set())
        for before, after in pairwise(runs_of(track)):
            if is_parted(before, after, present):
                for row in before + after:
                    speech[row] = speech[row] | {(reach(before)[1] - 1, after[0].start + 1, "missing")}
    moved = []
    for row in rows:
        start, end = row.start + 1, row.end - 1
        key = named(row.id.rpartition("@")[0], row, start, end)
        segments = row.segments and within(row.segments, start, end)
        changes = {"segments": segments, "features": None, "speech": frozenset(speech[row])}
        moved.append(replace(row, id=key, start=start, end=end, **changes))
    return moved


def segments(rows, skip=True):
    result = []
    for row in rows:
        if row.segments is None:
            result.append(row)
            continue
        regions = defaultdict(list)
        breaks = 0
        for start, end, text, is_part in sorted(row.segments, key=lambda segment: segment[:2]):
            if is_part and not skip:
                raise Refused
            breaks += is_part
            if not is_part:
                regions[row.id, breaks].append((start, end, text))
        for region, whole in regions.items():
            speech = frozenset(segment[:2] for segment in whole)
            result += [cut(row, a, b, text=text, segments=None, region=region, speech=speech) for a, b, text in whole]
    return result


def chunks(rows, length, hop, shortest):
    result = []
    for row in rows:
        for start in range(row.start, row.end, hop):
            end = min(start + length, row.end)
            if end - start >= shortest:
                result.append(
                    cut(row, start, end, text=None, segments=row.segments and within(row.segments, start, end))
                )
            if end == row.end:
                break
    return result


def _fitted(track, length, is_bad, skip):
    """The members of each window of one track."""
    present = {row.span for row in track if not is_bad(row)}
    windows = []
    previous = None
    for run in runs_of(track):
        is_overlapped = any(overlap(row.span, span) for row in run for span in row.speech - present)
        if is_overlapped or any(map(is_bad, run)) or reach(run)[1] - run[0].start > length:
            if not skip:
                raise Refused
            previous = None
            continue
        if previous and not is_parted(previous, run, present) and reach(run)[1] - windows[-1][0].start <= length:
            windows[-1] += run
        else:
            windows.append(list(run))
        previous = run
    return [unique(members, lambda row: (row.span, row.text)) for members in windows]


def _text_of(members):
    return {
        "text": " ".join(row.text for row in members),
        "segments": tuple((*row.span, row.text, False) for row in members),
    }


def windows(rows, length, *, skip):
    result = []
    if rows[0].segments is not None:
        for row in rows:
            track = [
                replace(row, start=a, end=b, text=text, speech=frozenset(), label=is_part)
                for a, b, text, is_part in row.segments
            ]
            for members in _fitted(track, length, lambda member: member.label, skip):
                result.append(cut(row, *reach(members), **_text_of(members)))
        return result
    for track in tracks_of(rows):
        for members in _fitted(track, length, lambda member: False, skip):
            first = members[0]
            changes = _text_of(members)
            for name in ("label", "group"):
                values = {getattr(row, name) for row in members}
                changes[name] = values.pop() if len(values) == 1 else None
            changes["has_pair"] = all(row.has_pair and row.pair_file == first.pair_file for row in members)
            if not first.knows_recording:
                changes["words"] = tuple(word for row in members for word in within(row.words, *row.span))
                changes["has_labels"] = first.has_labels and len(members) == 1
            result.append(cut(first, *reach(members), **changes))
    return result


def stored(rows, *, keeps_weights=True):
    """The rows after they have been written and opened again."""
    return [
        replace(
            row,
            words=within(row.words, *row.span),
            knows_recording=row.knows_recording and not row.is_cut,
            sources=row.sources if keeps_weights else (),
            part=row.sources if keeps_weights else 0,
        )
        for row in rows
    ]


def packed(rows):
    """Each row has files of its own."""
    return [
        replace(row, file=next(_serial), pair_file=next(_serial), file_start=row.start, speech=frozenset())
        for row in stored(rows)
    ]
