"""The content of an index: the columns that have a role, and a summary."""

import fcntl
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa

from wavefeed.errors import RunError
from wavefeed.manifests.manifest import ManifestFacts
from wavefeed.problems import Place, Problem
from wavefeed.storage.checksums import checksum_matches

VERSION = 12
"""A part of every index's name. Increase it whenever a manifest would be indexed differently."""

LINE = "wavefeed:line"
"""The column that holds each row's line number in its manifest."""
KEY = "wavefeed:key"
"""The column that holds a checksum of each row's name. Saved states hold a corpus fingerprint made from these."""
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "audio": pa.string(),
        "text": pa.string(),
        "duration": pa.float64(),
        "start": pa.float64(),
        "channel": pa.int32(),
        LINE: pa.int64(),
        KEY: pa.uint32(),
    }
)
"""The columns that every index has."""


@dataclass
class IndexSummary(ManifestFacts):
    """The metadata of an index. It is stored as JSON."""

    columns: list[str] = field(default_factory=list)
    roles: dict[str, list[str]] = field(default_factory=dict)
    """For each role, the columns that have it, by the names that the manifest uses."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The index's column for each name in `roles`, and for the normalised spelling of every other column's name."""
    relative_paths: list[str] = field(default_factory=list)
    """Some relative audio paths, which are used to find the root."""
    declared: list[str] = field(default_factory=list)
    """The roles that `columns=` or a layout has set. They are not checked for misreadings."""
    left_out_notes: list[str] = field(default_factory=list)
    """A message for each kind of thing that was dropped."""
    skips: bool = False
    """Whether bad lines are skipped."""
    urls: bool = False
    """Whether any column holds a URL."""
    origins: list[str] = field(default_factory=list)
    """Some of the origins (scheme and host) of the audio URLs."""

    def as_metadata(self) -> dict[str, str]:
        return {"wavefeed": json.dumps(asdict(self))}

    @classmethod
    def of(cls, index: pa.Table) -> Self:
        fields = json.loads(index.schema.metadata[b"wavefeed"])
        fields["problems"] = [
            Problem(Place(**stored["place"]), stored["cause"], stored["kind"]) for stored in fields["problems"]
        ]
        return cls(**fields)


def read_index(path: Path) -> tuple[pa.Table, pa.Buffer]:
    """Memory-map an index, and return its columns and its bytes.

    While the file is mapped, a shared lock tells other processes that it is in use.
    """
    if not checksum_matches(path):
        raise RunError(
            f"{path}: this index is missing or damaged. Open the corpus again to rebuild it. "
            'With engine="ray", all machines must have WAVEFEED_CACHE at the same path.'
        )
    try:
        with pa.memory_map(str(path)) as mapping:  # the mapped pages stay valid, and use no file descriptor
            with suppress(OSError):  # a file system may have no locks
                fcntl.flock(mapping.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
            data = mapping.read_buffer()
            return pa.ipc.open_file(data).read_all(), data
    except (OSError, pa.ArrowInvalid) as error:
        raise RunError(f"{path}: the index cannot be read ({error}). Delete it, and open the corpus again.") from None
