"""Lhotse's cuts as objects, such as those of a `CutSet`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from wavefeed.errors import SettingError
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.lhotse.items import LOCATION_STORAGE, LhotseDict, rows_of_cut, rows_of_items
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.embedded import store_in_cache
from wavefeed.storage.lilcom import lilcom_in


def is_cut(given: Any) -> bool:
    return hasattr(given, "supervisions") and hasattr(given, "to_dict")


def as_item(cut: Any) -> LhotseDict:
    """Return a cut as the dict that its JSON would give. Audio and features in memory are written to the cache."""
    if not is_cut(cut):
        raise SettingError(f"the list holds both Lhotse's cuts and {type(cut).__name__} values. Give only cuts.")
    item: LhotseDict = _with_files(cut.to_dict())
    return item


def _with_files(value: Any) -> Any:
    if isinstance(value, bytes):
        return store_in_cache(value)
    if isinstance(value, list | tuple):
        return list(map(_with_files, value))
    if not isinstance(value, dict):
        return value
    fields = {name: _with_files(item) for name, item in value.items()}
    if fields.get("type") == "memory":
        fields["type"] = "file"
    if fields.get("storage_type") == "memory_npy":
        fields |= {"storage_type": LOCATION_STORAGE, "storage_path": f"{fields['storage_key']}:0"}
    if fields.get("storage_type") == "memory_lilcom":
        fields |= {"storage_type": LOCATION_STORAGE, "storage_path": lilcom_in(fields["storage_key"])}
    return fields


def chunks_of(manifest: Manifest, cuts: list[LhotseDict]) -> Iterator[Chunk]:
    return chunks_of_rows(rows_of_items(manifest, enumerate(cuts, 1), partial(rows_of_cut, manifest)))
