"""The dataset loading of Parler-TTS and CapSpeech, whose functions have the same names but different arguments."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, TypeVar, cast

from wavefeed.errors import Error, SettingError, warn

__all__: list[str] = []

FOLDERS = {
    "libritts-r": ("librittsr_dir", "librittsrmix_dir"),
    "mls": ("mls_dir",),
    "gigaspeech": ("gigaspeech_dir",),
    "commonvoice": ("commonvoice_dir",),
    "emilia": ("emilia_dir",),
}
"""The options that CapSpeech's scripts have for the folder of each source."""
_OTHER_FOLDER = "other_dir"
_PARLER_ARGUMENTS = ("dataset_config_names", "metadata_dataset_names")
_ABSENT = ...  # in Parler-TTS, None is a valid configuration
_STRATEGIES = ("first_exhausted", "all_exhausted", "all_exhausted_without_replacement")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _in_parlers_order_too(is_parlers: Callable[[tuple[Any, ...]], bool]) -> Callable[[_Function], _Function]:
    """Let a function in CapSpeech's order also take Parler-TTS's, which has two more arguments after the names.

    `is_parlers` decides from the positional arguments after the names, if the keywords do not show it.
    """

    def decorate(function: _Function) -> _Function:
        leading = list(inspect.signature(function).parameters).index("dataset_names") + 1

        @wraps(function)
        def reordered(*arguments: Any, **options: Any) -> Any:
            first, rest = arguments[:leading], arguments[leading:]
            if options.keys() & {"splits", *_PARLER_ARGUMENTS} or is_parlers(rest):
                named = dict(zip(_PARLER_ARGUMENTS, rest, strict=False))
                return function(*first, *rest[len(named) :], **named, **options)
            return function(*arguments, **options)

        return cast(_Function, reordered)

    return decorate


@_in_parlers_order_too(lambda rest: len(rest) > 3)
def convert_dataset_str_to_list(
    dataset_names: str | list[str],
    splits: str | list[str] | None = None,
    dataset_samples: str | list[float] | None = None,
    default_split: str = "train",
    *,
    dataset_config_names: Any = _ABSENT,
    metadata_dataset_names: str | list[str] | None = None,
) -> list[dict[str, Any]]:
    """Split `+`-joined strings into one dict per dataset, with its `name`, `split` and `samples`.

    It also takes the arguments in Parler-TTS's order. Each dict then has `config` and `metadata_dataset_name` too.

    Args:
        dataset_names: The datasets' names, joined with `+` or as a list. The other lists have the same form.
        splits: The split of each dataset.
        dataset_samples: The weight of each dataset.
        default_split: The split to use without `splits`.
        dataset_config_names: In Parler-TTS, the configuration of each dataset.
        metadata_dataset_names: In Parler-TTS, a dataset with more columns for each dataset.
    """
    return _entries(dataset_names, locals(), dataset_config_names is not _ABSENT)


@_in_parlers_order_too(lambda rest: len(rest) > 2 and rest[2] not in _STRATEGIES)
def load_multiple_datasets(
    accelerator: Any,
    dataset_names: str | list[str],
    splits: str | list[str] | None = None,
    label_column_names: list[str] | None = None,
    stopping_strategy: str = "first_exhausted",
    dataset_samples: str | list[float] | None = None,
    streaming: bool = False,
    seed: int | None = None,
    id_column_name: str | None = None,
    columns_to_keep: Any = None,
    prompt_column_name: str | None = None,
    sampling_rate: int | None = None,
    audio_column_name: str | None = None,
    logger: Any = None,
    librittsr_dir: str | None = None,
    other_dir: str | None = None,
    *,
    dataset_config_names: Any = _ABSENT,
    metadata_dataset_names: str | list[str] | None = None,
    **kwargs: Any,
) -> Any:
    """Load Hugging Face datasets and concatenate them, or interleave them when streaming or weighted.

    The arguments are those of CapSpeech's function. They can also be given in Parler-TTS's order, which has
    `dataset_config_names` and `metadata_dataset_names` after the names. `label_column_names`, `prompt_column_name` and
    `sampling_rate` are not used. `kwargs` are the folders of `DataCollatorEncodecWithPadding`, and options of
    `datasets.load_dataset`.

    It needs the `datasets` extra. Audio is not decoded here; the collator decodes it. With CapSpeech's arguments, rows
    whose `audio_path` does not exist are dropped with a warning.
    """
    given = dict(locals(), **kwargs)
    import datasets

    is_parler = dataset_config_names is not _ABSENT
    folder_options = {name for names in FOLDERS.values() for name in names}
    others = {name: value for name, value in kwargs.items() if name not in folder_options}
    load = partial(datasets.load_dataset, streaming=bool(streaming), **others)
    entries = _entries(dataset_names, given, is_parler)
    parts = []
    for entry in entries:
        with nullcontext() if accelerator is None else accelerator.local_main_process_first():
            part = _parler_dataset(load, entry, given) if is_parler else load(entry["name"], split=entry["split"])
            present = _columns_of(part)
            if not is_parler:
                part = _with_audio(part, entry["name"], partial(_exists, given), logger)
        if columns_to_keep is not None:
            part = part.remove_columns([name for name in present if name not in columns_to_keep])
        parts.append(part)
    weights = [entry["samples"] for entry in entries]
    if len(parts) == 1 or (None in weights and not streaming):
        return parts[0] if len(parts) == 1 else datasets.concatenate_datasets(parts)
    probabilities = None if None in weights else [weight / sum(weights) for weight in weights]
    # Without a seed each rank would get a different order, and sharding would then lose and repeat rows.
    strategy = stopping_strategy or _STRATEGIES[0]
    return datasets.interleave_datasets(parts, probabilities, seed=seed or 0, stopping_strategy=strategy)


def location_of(path: str, source: str | None, folders: Mapping[str, Any]) -> str:
    """Join a CapSpeech path to the folder of its source."""
    names = FOLDERS.get(str(source), ())
    others = () if source == "libritts-r" else (_OTHER_FOLDER,)
    return os.path.join(next(filter(None, map(folders.get, (*names, *others))), ""), path)


def _entries(dataset_names: str | list[str], given: Mapping[str, Any], is_parler: bool) -> list[dict[str, Any]]:
    names = _parts(dataset_names)
    columns = {"name": names}
    keys = {"splits": "split", "dataset_samples": "samples"}
    keys |= dict(zip(_PARLER_ARGUMENTS, ("config", "metadata_dataset_name"), strict=True)) if is_parler else {}
    for option, key in keys.items():
        default = given.get("default_split", "train") if key == "split" else None
        columns[key] = [default] * len(names) if given.get(option) is None else _parts(given[option])
        if len(columns[key]) != len(names):
            raise SettingError(f"there are {len(names)} datasets, but {len(columns[key])} {option}: give one for each.")
    columns["samples"] = [None if weight is None else float(weight) for weight in columns["samples"]]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _parler_dataset(load: Callable[..., Any], entry: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    """Return a dataset with its metadata columns added. Its audio is left for the collator to decode."""
    import datasets

    part = load(entry["name"], entry["config"], split=entry["split"])
    if isinstance((part.features or {}).get(column := given.get("audio_column_name")), datasets.Audio):
        part = part.cast_column(column, datasets.Audio(decode=False))
    if not entry["metadata_dataset_name"]:
        return part
    metadata = load(entry["metadata_dataset_name"], entry["config"], split=entry["split"])
    key = None if entry["name"].startswith("parler-tts/mls_eng") else given.get("id_column_name")  # it has no ids
    if key and not (key in _columns_of(part) and key in _columns_of(metadata)):
        raise SettingError(f"id_column_name={key!r} is not in both {entry['name']} and its metadata. Correct it.")
    if key:
        metadata = metadata.rename_column(key, f"metadata_{key}")
    metadata = metadata.remove_columns([name for name in _columns_of(metadata) if name in _columns_of(part)])
    part = datasets.concatenate_datasets([part, metadata], axis=1)

    def matches(row_id: object, metadata_id: object) -> bool:
        if row_id != metadata_id:
            raise Error(
                f"{entry['name']} has the row {row_id!r} where its metadata has {metadata_id!r}. "
                "Put both in the same order."
            )
        return True

    return part.filter(matches, input_columns=[key, f"metadata_{key}"]) if key else part


def _columns_of(dataset: Any) -> list[str]:
    return list(dataset.column_names or next(iter(dataset), ()))  # a stream may not know its columns


def _with_audio(dataset: Any, name: str, exists: Callable[[dict[str, Any]], bool], logger: Any) -> Any:
    """Return the dataset without the rows whose audio is missing, and report those rows."""
    report = warn if logger is None else logger.warning

    def exists_or_reported(row: dict[str, Any]) -> bool:
        found = exists(row)
        if not found:
            report(f"{name}: dropped {row['audio_path']}, which is missing.")
        return found

    if not hasattr(dataset, "num_rows"):  # a stream has no total, so each row is reported when it is read
        return dataset.filter(exists_or_reported)
    # Not `filter`, whose cached result would outlast changes to the files.
    located = dataset.select_columns([column for column in ("audio_path", "source") if column in dataset.column_names])
    kept = [index for index, row in enumerate(located) if exists(row)]
    if not kept:
        raise Error(f"{name}: no row's `audio_path` exists. Check the folder of each source.")
    if len(kept) < len(dataset):
        report(f"{name}: dropped {len(dataset) - len(kept):,} of {len(dataset):,} rows, whose audio is missing.")
    return dataset.select(kept)


def _exists(folders: Mapping[str, Any], row: dict[str, Any]) -> bool:
    path = row["audio_path"]
    return bool(path) and os.path.exists(location_of(path, row.get("source"), folders))


def _parts(joined: Any) -> list[Any]:
    return joined.split("+") if isinstance(joined, str) else list(joined)
