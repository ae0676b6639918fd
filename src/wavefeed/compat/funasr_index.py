"""Selecting the rows of a FunASR dataset according to its `dataset_conf`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.open import open as open_corpus
from wavefeed.distributed.ranks import distributed_ranks
from wavefeed.errors import Error, SettingError, warn, whole_number
from wavefeed.manifests.readers.file_lists import listed_files, lists_manifests
from wavefeed.opening.sources import Options
from wavefeed.storage.paths import address_of, path_of
from wavefeed.tables.row import Row

__all__: list[str] = []

_FUNASR_LIMITS = {"max_source_length": 2048, "max_target_length": 2048, "max_token_length": 2200}


def _is_under_funasr(settings: Mapping[str, Any]) -> bool:
    """Return whether FunASR's data loader made the dataset. That loader always passes `is_training`."""
    return "is_training" in settings


def has_sharding_sampler(settings: Mapping[str, Any]) -> bool:
    return _is_under_funasr(settings) or bool(settings.get("batch_sampler"))


def corpus_for(path: str | os.PathLike[str], settings: Mapping[str, Any]) -> Corpus:
    """Return the rows in this slice of the manifests that are within the length limits."""
    corpus = open_corpus(_slice_of(path, settings))
    limits = (_FUNASR_LIMITS if _is_under_funasr(settings) else {}) | {
        name: value for name, value in settings.items() if name.endswith("_length") and value is not None
    }

    def is_within(row: Row) -> bool:
        source = float(row.get("source_len", 1))
        target = float(row.get("target_len", 0))
        return all(
            limits.get(f"min_{name}_length", 0) <= length <= limits.get(f"max_{name}_length", length)
            for name, length in (("source", source), ("target", target), ("token", source + target))
        )

    kept = corpus.filter(lambda row: row.get("audio") is None or is_within(row)) if limits else corpus
    if len(kept) < len(corpus):
        message = f"{path}: dropped {len(corpus) - len(kept):,} of {len(corpus):,} rows outside the limits {limits}."
        if not len(kept):
            raise SettingError(message)
        warn(message)
    return kept


def _slice_of(path: Any, settings: Mapping[str, Any]) -> Any:
    """Return the manifests of one of `data_split_num` slices. As in FunASR, a single manifest is never sliced."""
    count = whole_number("data_split_num", settings.get("data_split_num", 1), minimum=1)
    if count == 1 or not settings.get("is_training", True):
        return path
    if isinstance(path, str | os.PathLike):
        options = Options()
        manifest = options.manifest(path_of(path, options.access))
        if not manifest.path.is_file() or not lists_manifests(manifest):
            return path
        path = list(map(address_of, listed_files(manifest)))
    number = whole_number("data_split_i", settings.get("data_split_i", 0), minimum=0)
    if not number < count <= len(path):
        raise SettingError(f"{len(path)} manifests have no slice {number} of {count}. Lower data_split_num.")
    return [path[index] for index in np.array_split(np.arange(len(path)), count)[number]]


def shard_for_rank(corpus: Corpus, shard: bool) -> Corpus:
    """Return this rank's shard of the rows.

    Every row is in one rank's shard. A short shard repeats its last row, so that all shards have the same length.
    """
    if not len(corpus):
        raise Error(f"{corpus.view.name}: no row has audio. Give each its path as `source`.")
    ranks = distributed_ranks() if shard else None
    if not ranks:
        return corpus
    shards = np.array_split(np.arange(len(corpus)), ranks.world_size)
    longest = shards[0]
    rows = shards[ranks.rank]
    if not len(rows):  # there are more ranks than rows
        rows = longest
    missing = len(longest) - len(rows)
    return corpus.select(np.pad(rows, (0, missing), mode="edge"))
