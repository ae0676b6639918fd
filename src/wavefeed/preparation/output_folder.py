"""The folder that a job writes to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, says_skip
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_command, parse, protocol_of
from wavefeed.storage.destination import Destination
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.readers import readers_of
from wavefeed.tables.field import ROOT
from wavefeed.tables.view import View

_SAMPLED_FILES = 4


def destination(corpus: Corpus, out: str | os.PathLike[str], storage_options: Any) -> Destination:
    """Check the corpus and the output folder, and return the folder with its options and permissions set."""
    if not isinstance(corpus, Corpus):
        raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
    if not len(corpus):
        raise Error("the corpus has no rows. Check whether a filter has removed them all.")
    if corpus.view.has_random_starts:
        raise SettingError(
            "random chunks move in each epoch, so they cannot be stored. Store the whole recordings and cut the "
            "result, or remove random=True."
        )
    tables = corpus.view.tables
    access = tables[0].origin.access
    options = access.options if storage_options is None else storage_options
    origins = access.origins if storage_options is None else frozenset()
    folder = Destination(
        out,
        Access(
            options, access.allow_commands, access.timeout, access.retries, patience=access.patience, origins=origins
        ),
    )
    if not folder.local and os.environ.get("GROUP_RANK", "0") != "0":
        raise SettingError(
            f"several machines cannot write to {folder} at once, because an object store has no locks. Give a folder "
            "on a shared file system, pass engine='ray', or run the job on one machine."
        )
    if folder.local:
        folder.readers = corpus.view.readers_at(Path(folder.address)) & readers_of(
            _audio_files(corpus.view), Path(folder.address)
        )
    if any(
        root.is_constant and _is_folder(root.at(0).folder, folder) for root in (table.column(ROOT) for table in tables)
    ):
        raise SettingError(f"{folder} is the input's own folder, which is never changed. Choose another.")
    return folder


def _audio_files(view: View) -> Iterator[Path]:
    for row in view.sample(_SAMPLED_FILES).rows():
        with suppress(Exception):  # the job meets the same error, and names the row
            location = row.path("audio")
            if not (protocol_of(location) or is_command(location) or is_in_cache(location)):
                yield Path(parse(location).file)


def skips_rows(corpus: Corpus, on_error: str | None) -> bool:
    """Return whether a job finishes without the rows that fail."""
    skip = says_skip(on_error)
    return all(table.origin.summary.skips for table in corpus.view.tables) if skip is None else skip


def _is_folder(root: str, out: Destination) -> bool:
    if out.local:
        return os.path.realpath(root) == os.path.realpath(out.address)
    return root == out.address.rstrip("/")
