"""Which of a manifest's columns is the id, the audio, the text and so on."""

from collections.abc import Mapping

from wavefeed.errors import Error, SettingError, one_of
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
_PLACES = {name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names)}


def _place(name: str) -> tuple[str | None, int]:
    return _PLACES.get(usual_form(name), (None, 0))


def usual_form(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def role_of(name: str) -> str | None:
    return _place(name)[0]


def checked_choices(columns: Mapping[str, str | None] | None) -> dict[str, str | None]:
    """The `columns=` setting as a dict."""
    if not isinstance(columns, Mapping | None):
        raise SettingError(f"columns must be a dict such as {{'audio': 'clip'}}, not {columns!r}.")
    for role, name in (columns or {}).items():
        one_of("a key of columns", role, NAMES)
        if not isinstance(name, str | None):
            raise SettingError(f"columns[{role!r}] must be a column's name or None, not {name!r}.")
    return dict(columns or {})


class Roles:
    """Assigns columns to roles as a manifest's chunks go by.

    Names that never meet in a row share a role, as in a NeMo manifest joined to a WeNet one. Of two that do meet, the
    preferred one has the role and the other is an ordinary column, also in rows that lack the first.
    """

    def __init__(self, path: str, choices: Mapping[str, str | None]) -> None:
        self._path, self._choices = path, choices
        self._seen: dict[str, None] = {}
        self.names: dict[str, list[str]] = {role: [] for role in NAMES}

    def update(self, chunk: Chunk) -> None:
        for name in sorted(chunk.columns, key=lambda name: _place(name)[1]):
            if name in self._seen:
                continue
            self._seen[name] = None
            chosen = [role for role, choice in self._choices.items() if choice == name]
            for role in chosen:
                self.names[role].append(name)
            usual = role_of(name)
            if usual and not chosen and usual not in self._choices:
                rivals = [rival for rival in self.names[usual] if _place(rival)[1] < _place(name)[1]]
                if all(_meeting(chunk, name, rival) is None for rival in rivals):
                    self.names[usual].append(name)

    def values(self, chunk: Chunk, role: str) -> Column | None:
        """Each row's value for `role`, or None if no row of the chunk has one."""
        names = [name for name in self.names[role] if name in chunk.columns]
        if not names:
            return None
        merged = chunk.columns[names[0]]
        for place, name in enumerate(names[1:], 1):
            for rival in names[:place]:
                if (row := _meeting(chunk, name, rival)) is not None:
                    raise Error(
                        f"{self._path}:{chunk.lines[row]}: both {rival!r} and {name!r} could be the {role}. "
                        f"Choose one with columns={{{role!r}: {rival!r}}}."
                    )
            merged = [b if a is None else a for a, b in zip(listed(merged), listed(chunk.columns[name]), strict=True)]
        return merged

    def check_choices(self) -> None:
        """At the end: refuse a chosen column that never came."""
        for role, name in self._choices.items():
            if name is not None and not self.names[role]:
                raise SettingError(
                    f"{self._path}: columns= names {name!r} as the {role}, but the manifest's columns are "
                    f"{', '.join(map(repr, self._seen))}."
                )


def _meeting(chunk: Chunk, one: str, other: str) -> int | None:
    """The first row that has a value in both columns."""
    pairs = zip(listed(chunk.columns.get(one, [])), listed(chunk.columns.get(other, [])), strict=False)
    return next((row for row, (a, b) in enumerate(pairs) if a is not None and b is not None), None)
