"""Roles, which say which column of a manifest is the id, the audio, the text and so on."""

from collections.abc import Callable, Container, Mapping
from typing import TypeVar

from wavefeed.errors import SettingError, one_of
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.chunk import Chunk, Column, listed
from wavefeed.manifests.tracks import TRACKS
from wavefeed.problems import error_at
from wavefeed.storage.addresses import AUDIO_SUFFIXES

NAMES = {  # the column names for each role, the preferred one first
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
_PREFERENCES = {name: preference for names in NAMES.values() for preference, name in enumerate(names)}


def normalized_name(name: str) -> str:
    """Return a column's name as `NAMES` would spell it: "File Name" becomes "file_name"."""
    return name.strip().lower().replace(" ", "_")


def role_of(name: str) -> str | None:
    """Return the role that a column of this name has by default, or None. `columns=` may override it."""
    return _ROLES.get(normalized_name(name))


def original_name(name: str, taken: Container[str]) -> str:
    """Return `original_NAME` for a column that must be renamed. The prefix is repeated until the name is free."""
    name = ORIGINAL + name
    return original_name(name, taken) if name in taken else name


def with_original_names(columns: Mapping[str, _Value], must_rename: Callable[[str], object]) -> dict[str, _Value]:
    """Return the columns, with `original_name` applied to each name for which `must_rename` is true."""
    return {original_name(name, columns) if must_rename(name) else name: value for name, value in columns.items()}


def _preference(name: str) -> int:
    """Return a name's position among the names of its role. The lowest position is preferred."""
    return _PREFERENCES.get(normalized_name(name), 0)


def checked_choices(columns: Mapping[str, str | None] | None) -> dict[str, str | None]:
    """Check the `columns=` option, and return it as a dict."""
    if not isinstance(columns, Mapping | None):
        raise SettingError(f"columns must be a dict such as {{'audio': 'clip'}}, not {columns!r}.")
    choices = dict(columns or {})
    for role, name in choices.items():
        one_of("a key of columns", role, [*NAMES, SEGMENTS])
        if not isinstance(name, str | None):
            raise SettingError(f"columns[{role!r}] must be a column's name or None, not {name!r}.")
    return choices


class Roles:
    """The columns that have each role. They are found chunk by chunk.

    Two names that never occur in the same row share a role, as when a NeMo manifest is joined to a WeNet one. If two
    names do occur in one row, the preferred name has the role. The other is then an ordinary column, even in rows that
    lack the preferred one.
    """

    def __init__(self, path: str, choices: Mapping[str, str | None]) -> None:
        self._path = path
        self._choices = choices
        self._seen: dict[str, None] = {}  # a set that keeps its order
        self.names: dict[str, list[str]] = {role: [] for role in NAMES}

    def update(self, chunk: Chunk) -> None:
        """Give roles to the columns that no earlier chunk had."""
        for name in sorted(chunk.columns, key=_preference):
            if name not in self._seen:
                self._seen[name] = None
                for role in self._roles_for(chunk, name):
                    self.names[role].append(name)

    def _roles_for(self, chunk: Chunk, name: str) -> list[str]:
        """Return the roles that `columns=` gives a new column, or else its default role if that is free."""
        chosen = [role for role, choice in self._choices.items() if choice == name]
        if chosen:
            return chosen
        usual = role_of(name)
        if usual is None or usual in self._choices:
            return []
        preferred = [other_name for other_name in self.names[usual] if _preference(other_name) < _preference(name)]
        if any(_first_row_with_both(chunk, name, other_name) is not None for other_name in preferred):
            return []
        return [] if _names_the_source_of_tracks(chunk, name) else [usual]

    def values(self, chunk: Chunk, role: str) -> Column | None:
        """Return each row's value for `role`, or None if the chunk has no column with that role."""
        names = [name for name in self.names[role] if name in chunk.columns]
        if not names:
            return None
        merged = chunk.columns[names[0]]
        for position, name in enumerate(names[1:], 1):
            for other_name in names[:position]:
                self._check_no_row_has_both(chunk, role, name, other_name)
            pairs = zip(listed(merged), listed(chunk.columns[name]), strict=True)
            merged = [other if value is None else value for value, other in pairs]
        return merged

    def _check_no_row_has_both(self, chunk: Chunk, role: str, name: str, other_name: str) -> None:
        row = _first_row_with_both(chunk, name, other_name)
        if row is not None:
            cause = (
                f"both {other_name!r} and {name!r} could be the {role}. "
                f"Choose one with columns={{{role!r}: {other_name!r}}}."
            )
            raise error_at(self._path, chunk.lines[row], cause)

    def check_choices(self) -> None:
        """Raise an error if `columns=` names a column that no chunk had. Call this after the last chunk."""
        for role, name in self._choices.items():
            if name is not None and not self.names[role]:
                raise SettingError(
                    f"{self._path}: columns= names {name!r} as the {role}, but the manifest's columns are "
                    f"{', '.join(map(repr, self._seen))}."
                )


def _names_the_source_of_tracks(chunk: Chunk, name: str) -> bool:
    """Return whether this is the `source` that a mixture gave to rows with tracks, and not FunASR's path of audio."""
    row = _first_row_with_both(chunk, name, TRACKS) if name == "source" else None
    return row is not None and not str(listed(chunk.columns[name])[row]).lower().endswith(AUDIO_SUFFIXES)


def _first_row_with_both(chunk: Chunk, one: str, other: str) -> int | None:
    """Return the position of the first row that has a value in both columns, or None."""
    pairs = zip(listed(chunk.columns.get(one, [])), listed(chunk.columns.get(other, [])), strict=False)
    for row, (value, other_value) in enumerate(pairs):
        if value is not None and other_value is not None:
            return row
    return None
