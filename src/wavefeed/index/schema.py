"""What an index holds: the columns that have a role, and a summary of itself."""

import fcntl
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa

from wavefeed.errors import RunError
from wavefeed.faults import Fault, Place
from wavefeed.manifests.manifest import Findings
from wavefeed.storage.seals import is_sound

VERSION = 12
"""Part of every index's name. Raise it whenever a manifest would be indexed differently."""

LINE = "wavefeed:line"
"""The column of each row's line in its manifest."""
KEY = "wavefeed:key"
"""The column of a checksum of each row's name. A corpus's fingerprint, which saved states hold, is made of these."""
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
class Summary(Findings):
    """What an index says about itself."""

    columns: list[str] = field(default_factory=list)
    roles: dict[str, list[str]] = field(default_factory=dict)
    """For each role, the manifest's own names of the columns that have it."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The column that each of those names stands for, and that each plain spelling of another column's name does."""
    relative_paths: list[str] = field(default_factory=list)
    """Some audio paths, by which to find the root."""
    declared: list[str] = field(default_factory=list)
    """The roles that `columns=` or a layout has decided, about which there is no doubt."""
    left_out_notes: list[str] = field(default_factory=list)
    """A sentence for each kind of thing that was left out."""
    skips: bool = False
    """Whether bad lines are left out."""
    urls: bool = False
    """Whether any column holds a URL."""
    origins: list[str] = field(default_factory=list)
    """Some of those of the audio's URLs."""

    def as_metadata(self) -> dict[str, str]:
        return {"wavefeed": json.dumps(asdict(self))}

    @classmethod
    def of(cls, index: pa.Table) -> "Summary":
        fields = json.loads(index.schema.metadata[b"wavefeed"])
        fields["faults"] = [Fault(Place(**own["place"]), own["cause"], own["kind"]) for own in fields["faults"]]
        return cls(**fields)


def read_index(path: Path) -> tuple[pa.Table, pa.Buffer]:
    """The file's columns and its bytes, mapped. While they are, a shared lock tells others that it is in use."""
    if not is_sound(path):
        raise RunError(
            f"{path}: this index is missing or damaged. Open the corpus again, and it is made anew. "
            "With engine='ray', all machines must have WAVEFEED_CACHE at one path."
        )
    try:
        with pa.memory_map(str(path)) as mapping:  # the pages outlive it, and take up no file descriptor
            with suppress(OSError):  # a file system may have no locks
                fcntl.flock(mapping.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
            data = mapping.read_buffer()
            return pa.ipc.open_file(data).read_all(), data
    except (OSError, pa.ArrowInvalid) as error:
        raise RunError(f"{path}: the index cannot be read ({error}). Delete it, and open the corpus again.") from None
