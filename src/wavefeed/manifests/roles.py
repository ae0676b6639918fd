"""Roles say which of a manifest's columns is the id, the audio, the text and so on."""

from collections.abc import Callable, Container, Mapping
from typing import TypeVar

from wavefeed.errors import SettingError, one_of
from wavefeed.faults import error_at
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, Column, listed

NAMES = {  # for each role, the names that it goes by, the preferred one first
    "id": ("id", "key", "utt_id", "utt", "utterance_id"),
    "audio": (
        "audio",
        "audio_filepath",
        "audio_path",
        "audio_file",
        "wav",
        "wav_path",
        "path",
        "file",
        "file_name",
        "filename",
        "file_path",
        "filepath",
        "source",
    ),
    "text": ("text", "txt", "target", "transcript", "transcription", "sentence", "tgt_text", "wrd"),
    "duration": ("duration",),
    "start": ("start", "offset"),
    "end": ("end",),
    "channel": ("channel", "channel_selector"),
}
ORIGINAL = "original_"
_Value = TypeVar("_Value")
_ROLES = {name: role for role, names in NAMES.items() for name in names}
_RANKS = {name: rank for names in NAMES.values() for rank, name in enumerate(names)}


def usual_form(name: str) -> str:
    """A column's name as `NAMES` would spell it: "File Name" becomes "file_name"."""
    return name.strip().lower().replace(" ", "_")


def role_of(name: str) -> str | None:
    """The role that a column of this name has, unless `columns=` says otherwise."""
    return _ROLES.get(usual_form(name))


def original_name(name: str, taken: Container[str]) -> str:
    """The name for a column that must give up its own: `original_NAME`, with the prefix again while that is taken."""
    name = ORIGINAL + name
    return original_name(name, taken) if name in taken else name


def with_original_names(columns: Mapping[str, _Value], must_yield: Callable[[str], object]) -> dict[str, _Value]:
    """The columns, with `original_name` for each that must give up its name."""
    return {original_name(name, columns) if must_yield(name) else name: value for name, value in columns.items()}


def _rank(name: str) -> int:
    """A name's position among those of its role. The lowest is preferred."""
    return _RANKS.get(usual_form(name), 0)


def checked_choices(columns: Mapping[str, str | None] | None) -> dict[str, str | None]:
    """The `columns=` setting as a dict."""
    if not isinstance(columns, Mapping | None):
        raise SettingError(f"columns must be a dict such as {{'audio': 'clip'}}, not {columns!r}.")
    choices = dict(columns or {})
    for role, name in choices.items():
        one_of("a key of columns", role, [*NAMES, SEGMENTS])
        if not isinstance(name, str | None):
            raise SettingError(f"columns[{role!r}] must be a column's name or None, not {name!r}.")
    return choices


class Roles:
    """The columns that have each role, found as a manifest's chunks go by.

    Names that never meet in a row share a role, as in a NeMo manifest joined to a WeNet one. Of two that do meet, the
    preferred one has the role and the other is an ordinary column, also in rows that lack the first.
    """

    def __init__(self, path: str, choices: Mapping[str, str | None]) -> None:
        self._path = path
        self._choices = choices
        self._seen: dict[str, None] = {}  # a set that keeps its order
        self.names: dict[str, list[str]] = {role: [] for role in NAMES}

    def update(self, chunk: Chunk) -> None:
        """Give roles to the columns that no earlier chunk had."""
        for name in sorted(chunk.columns, key=_rank):
            if name not in self._seen:
                self._seen[name] = None
                for role in self._roles_for(chunk, name):
                    self.names[role].append(name)

    def _roles_for(self, chunk: Chunk, name: str) -> list[str]:
        """The roles that `columns=` gives a new column, or else its usual role, if that is free."""
        chosen = [role for role, choice in self._choices.items() if choice == name]
        if chosen:
            return chosen
        usual = role_of(name)
        if usual is None or usual in self._choices:
            return []
        preferred = [rival for rival in self.names[usual] if _rank(rival) < _rank(name)]
        if any(_first_row_with_both(chunk, name, rival) is not None for rival in preferred):
            return []
        return [usual]

    def values(self, chunk: Chunk, role: str) -> Column | None:
        """Each row's value for `role`, or None if no row of the chunk has one."""
        names = [name for name in self.names[role] if name in chunk.columns]
        if not names:
            return None
        merged = chunk.columns[names[0]]
        for position, name in enumerate(names[1:], 1):
            for rival in names[:position]:
                self._refuse_both(chunk, role, name, rival)
            pairs = zip(listed(merged), listed(chunk.columns[name]), strict=True)
            merged = [other if value is None else value for value, other in pairs]
        return merged

    def _refuse_both(self, chunk: Chunk, role: str, name: str, rival: str) -> None:
        row = _first_row_with_both(chunk, name, rival)
        if row is not None:
            cause = f"both {rival!r} and {name!r} could be the {role}. Choose one with columns={{{role!r}: {rival!r}}}."
            raise error_at(self._path, chunk.lines[row], cause)

    def check_choices(self) -> None:
        """Refuse a chosen column that never came. This is called after the last chunk."""
        for role, name in self._choices.items():
            if name is not None and not self.names[role]:
                raise SettingError(
                    f"{self._path}: columns= names {name!r} as the {role}, but the manifest's columns are "
                    f"{', '.join(map(repr, self._seen))}."
                )


def _first_row_with_both(chunk: Chunk, one: str, other: str) -> int | None:
    """The position of the first row that has a value in both columns."""
    pairs = zip(listed(chunk.columns.get(one, [])), listed(chunk.columns.get(other, [])), strict=False)
    for row, (value, other_value) in enumerate(pairs):
        if value is not None and other_value is not None:
            return row
    return None
