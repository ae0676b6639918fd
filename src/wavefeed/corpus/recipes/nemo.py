"""Reads NeMo's `input_cfg` as a recipe. Its weights count rows, and without weights all sources are equal."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from operator import methodcaller, or_

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.recipes.entry import Entry, Step, located
from wavefeed.corpus.recipes.nodes import Node, unknown_key
from wavefeed.corpus.recipes.ours import constant_columns
from wavefeed.errors import log_note
from wavefeed.storage.addresses import protocol_of

PATH_KEYS = ("input_cfg", "manifest_filepath", "cuts_path", "shar_path")
_TYPES = ("group", "nemo", "nemo_tarred", "lhotse", "lhotse_shar", "multimodal_conversation")
_TARS = ("tarred_audio_filepaths", "tarred_audio_filepath")
_FIELDS = ("text_field", "lang_field", "skip_missing_manifest_entries", "channel_selector")
_LIMITS = {"min_duration": "min_seconds", "max_duration": "max_seconds"}
_LOADER_KEYS = (  # they say how NeMo reads, and nothing of the rows
    *("shuffle", "shard_seed", "metadata_only", "force_finite", "max_open_streams", "force_map_dataset"),
    *("force_iterable_dataset", "audio_locator_tag", "token_equivalent_duration", "language", "slice_length"),
)
_KEYS = ("type", "weight", "tags", "corpus", *PATH_KEYS, *_TARS, *_FIELDS, *_LOADER_KEYS)
_SHARDS = re.compile(r"audio_[{(\[<]?(\d+)(?:\.\.(\d+))?[})\]>]?\.tar")
_MAX_ENTRIES = 100_000


def training_part(node: Node) -> Node | None:
    """Return the part of a NeMo config that describes its training data, or None for any other file."""
    if node.is_list:
        first = next(iter(node.each()), node)
        return node if first.is_mapping and not {"type", *PATH_KEYS}.isdisjoint(first.mapping()) else None
    keys = node.mapping() if node.is_mapping else {}
    for outer in ("model", "data", "train_ds"):
        if outer in keys and (found := training_part(keys[outer])):
            return found
    return None if keys.keys().isdisjoint(PATH_KEYS) else node


@dataclass
class Reader:
    """A reader of one config. `parse` reads another file that a group names, and returns its node and folder."""

    folder: str
    parse: Callable[[str], tuple[Node, str]]
    entries: int = 0

    def whole(self, node: Node) -> Entry:
        """Read a list of sources, or the settings of a whole loader."""
        if node.is_list:
            return self._group(node, node, {})
        given = {key: value for key, value in node.mapping().items() if not value.is_null}
        flags = {key: given[key].flag() for key in ("is_tarred", "use_lhotse") if key in given}
        if flags.get("is_tarred") is False and not flags.get("use_lhotse"):
            given = {key: value for key, value in given.items() if key not in _TARS}
        used = (*PATH_KEYS, *_TARS, *_FIELDS, *_LIMITS, "tags", "is_tarred")
        unused = [key for key in given if key not in used]
        for key in unused:
            if get_close_matches(key, used, cutoff=0.9):
                raise given[key].error(unknown_key(key, used))
        if unused:
            log_note(f"{node.file}: only the data is read. Set these on the loader or task: {', '.join(unused)}.")
        entry = self._entry(node, given, {})
        if limits := {
            ours: given[key].number() for key, ours in _LIMITS.items() if key in given and not _is_infinite(given[key])
        }:
            entry.steps.append(
                (node, methodcaller("filter", **{key: value for key, value in limits.items() if value > 0}))
            )
        return entry

    def _group(self, node: Node, listed: Node, fields: Mapping[str, Node]) -> Entry:
        if not listed.is_list:
            inner, folder = self.parse(self._path(listed))
            inner = Node(inner.file, inner.node, listed.depth + 1)  # so that a file which names itself comes to an end
            return Reader(folder, self.parse, self.entries)._group(
                node, inner.mapping().get("input_cfg", inner) if inner.is_mapping else inner, fields
            )
        sources = []
        for item in listed.each():
            self.entries += 1
            if self.entries > _MAX_ENTRIES:
                raise item.error(f"a recipe may have at most {_MAX_ENTRIES:,} sources.")
            given = {key: value for key, value in item.mapping(_KEYS).items() if not value.is_null}
            if "type" in given and given["type"].text() not in _TYPES:
                raise given["type"].error(
                    f"the type {given['type'].text()!r} is not supported. The types are {', '.join(_TYPES)}."
                )
            sources.append(self._entry(item, given, fields))
        if not sources:
            raise listed.error("this lists no corpus. Add at least one.")
        if all(source.weight is None for source in sources):
            for source in sources:
                source.weight = 1
        return Entry(node, sources=sources, mixing={"by": "rows"})

    def _entry(self, node: Node, given: Mapping[str, Node], inherited: Mapping[str, Node]) -> Entry:
        fields = {**inherited, **{key: given[key] for key in _FIELDS if key in given}}
        kind = next((key for key in ("input_cfg", "shar_path", "cuts_path", "manifest_filepath") if key in given), None)
        if kind is None:
            raise node.error(f"this names no data. Give one of {', '.join(PATH_KEYS)}.")
        if kind == "input_cfg":
            entry = self._group(node, given[kind], fields)
        else:
            entry = self._manifests(given[kind], next((given[key] for key in _TARS if key in given), None))
            if kind == "manifest_filepath":
                self._take_fields(entry, fields)
            if "channel_selector" in fields and fields["channel_selector"].text() != "average":
                entry.steps.append((fields["channel_selector"], _channel_step(fields["channel_selector"])))
        entry.name = given["corpus"].text() if "corpus" in given else entry.name
        entry.weight = given["weight"].number() if "weight" in given else None
        if "tags" in given:
            entry.steps.append((given["tags"], constant_columns(given["tags"])))
        return entry

    def _manifests(self, node: Node, tars: Node | None) -> Entry:
        """Read one path, or a list of paths, each alone or in a list with its weight."""
        if not node.is_list:
            options = {"root": os.path.dirname(self._path(tars.each()[0])), "format": "nemo-tarred"} if tars else {}
            has_several = "," in node.text() and "{" not in node.text() and not os.path.exists(self._path(node))
            paths = (
                [self._located(text.strip()) for text in node.text().split(",")] if has_several else [self._path(node)]
            )
            steps = [(tars, _shards_step([self._path(pattern) for pattern in tars.each()]))] if tars else []
            return Entry(node, node.text(), paths=paths, options=options, steps=steps)
        items = node.each()
        all_tars = tars.each() if tars else [None] * len(items)
        if len(all_tars) != len(items):
            raise node.error(
                f"there are {len(items)} manifests, and {len(all_tars)} patterns of tars. Give one pattern for each."
            )
        sources = []
        for item, item_tars in zip(items, all_tars, strict=True):
            if not 1 <= len(item.each()) <= 2:
                raise item.error("expected a path here, or a path and its weight.")
            path, *weight = item.each()
            sources.append(self._manifests(path, item_tars))
            sources[-1].weight = weight[0].number() if weight else None
        return Entry(node, sources=sources, mixing={"by": "rows"})

    def _take_fields(self, entry: Entry, fields: Mapping[str, Node]) -> None:
        if "text_field" in fields and fields["text_field"].text() != "text":
            entry.options["columns"] = {"text": fields["text_field"].text()}
        if "skip_missing_manifest_entries" in fields and fields["skip_missing_manifest_entries"].flag():
            entry.options["on_error"] = "skip"
        is_given = "lang_field" in fields
        name = fields["lang_field"].text() if is_given else "lang"

        def with_language(corpus: Corpus) -> Corpus:
            is_wanted = name in corpus.columns and (is_given or "language" not in corpus.columns)
            return corpus.with_columns(language=pc.field(name)) if is_wanted else corpus

        entry.steps.append((fields.get("lang_field", entry.node), with_language))

    def _path(self, node: Node) -> str:
        return self._located(node.text())

    def _located(self, text: str) -> str:
        """Resolve a path against the working folder, as NeMo does, or else against the config's folder."""
        path = text.replace("_OP_", "{").replace("_CL_", "}")
        first_folder = path.partition("/")[0]
        is_from_here = not protocol_of(self.folder) and first_folder not in (".", "..") and os.path.exists(first_folder)
        return located(path, os.getcwd() if is_from_here else self.folder)


def _is_infinite(node: Node) -> bool:
    return node.text().lower().lstrip("+.") == "inf"


def _channel_step(node: Node) -> Step:
    if not node.text().isdecimal():
        raise node.error(f"channel_selector must be a channel's number or 'average', not {node.text()!r}.")
    return methodcaller("with_columns", channel=int(node.text()))


def _shards_step(patterns: list[str]) -> Step:
    """Return the step that keeps the rows of these tars. NeMo reads no others, whatever its manifest lists."""
    ranges = [_SHARDS.fullmatch(os.path.basename(pattern)) for pattern in patterns]

    def of_shards(corpus: Corpus) -> Corpus:
        if not all(ranges):
            return corpus
        shard = pc.field("shard_id").cast(pa.int64())
        within = [(shard >= int(found[1])) & (shard <= int(found[2] or found[1])) for found in ranges if found]
        kept = corpus.filter(reduce(or_, within))
        return kept if len(kept) < len(corpus) else corpus

    return of_shards
