"""Finding the files of one config and split of a dataset on the Hugging Face hub."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.limited_yaml import load_yaml
from wavefeed.manifests.splits import USUAL_SPLITS
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath, RemotePath, content_of, files_under
from wavefeed.storage.remote import Remote

_DATASET = re.compile(r"hf://datasets/(?P<name>[^/@*]+/[^/@*]+)(?:@(?P<revision>refs/\w+/\w+|[^/]+))?/?")
_SHARDED = re.compile(r"data/(?P<split>[^/]+)-\d{5}-of-\d{5}[^/]*")
_IN_A_FOLDERS_NAME = r"(^|[-._ 0-9/])({})([-._ 0-9][^/]*)?/"
_IN_THE_FILES_NAME = r"(^|[-._ 0-9/])({})[-._ 0-9][^/]*$"
_CONVERTED = re.compile(r"(?P<config>[^/]+)/(?P<split>[^/]+?)(-part\d+)?/\d{4}\.parquet")
_METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$")
_NO_SHARD = re.compile(r"(^|/)(metadata\.parquet$|__[^/]*/)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SHARDS = (".parquet", ".tar")
_DEFAULT = "default"
_SHOWN_NAMES = 20
_MAX_WILDCARDS = 8

_Splits = dict[str, list[str]]
"""The file names of each split."""


def is_dataset(given: object) -> bool:
    """Return whether `given` is the URL of a whole dataset, and not of some of its files."""
    return isinstance(given, str) and _DATASET.fullmatch(given) is not None


def shards_of(url: str, config: str | None, split: str | None, access: Access) -> tuple[list[AnyPath], str | None]:
    """Return the Parquet files or tars of one split, and the split's name.

    For a dataset without such files, return its folder and None. The URLs include the current commit, so that a later
    commit cannot change a run.
    """
    folder = RemotePath(_pinned(url, access), access)
    files = files_under(folder)
    shards = [name for name in files if name.endswith(_SHARDS) and not _NO_SHARD.search(name)]
    configs, default = _stated_configs(files.get("README.md"), shards) if shards else ({}, None)
    is_stated = any(names for splits in configs.values() for names in splits.values())
    has_audio = any(name.lower().endswith(AUDIO_SUFFIXES) for name in files)
    if not shards or (not is_stated and has_audio and any(_METADATA.search(name) for name in files)):
        if config is not None:
            raise SettingError(
                f"{url}: config={config!r} cannot be used, because this dataset is not stored as Parquet files or "
                "tars. Remove config=, and give the URL of the config's folder."
            )
        return [folder], None
    configs = configs or _inferred_configs(shards, config)
    splits = configs[_chosen(url, "config", config or default, configs)]
    if partial := next((name for name in splits if name.startswith("partial-") and split in (None, name[8:])), None):
        raise SettingError(
            f'{url}: the hub has converted only the first 5 GB of this split. Pass split="{partial}" for that part.'
        )
    split = _chosen(url, "split", split, splits)
    names = [name for name in splits[split] if name.endswith(".parquet")] or splits[split]
    if not names:
        raise Error(
            f"{url}: the split {split!r} has no Parquet files or uncompressed tars. Give the URLs of its files."
        )
    return [files[name] for name in names], split


def _pinned(url: str, access: Access) -> str:
    found = _DATASET.fullmatch(url)
    assert found

    def commit(filesystem: Any) -> str:
        from huggingface_hub import HfApi

        revision = found["revision"] and unquote(found["revision"])
        api = HfApi(endpoint=filesystem.endpoint, token=filesystem.token)
        return str(api.dataset_info(found["name"], revision=revision, timeout=access.timeout).sha)

    return f"hf://datasets/{found['name']}@{Remote(url, access).asked(commit)}"


def _chosen(url: str, option: str, wanted: str | None, choices: dict[str, Any]) -> str:
    if wanted is None and len(choices) == 1:
        return next(iter(choices))
    if wanted not in choices:
        names = ", ".join(map(repr, list(choices)[:_SHOWN_NAMES])) + (
            " and more" if len(choices) > _SHOWN_NAMES else ""
        )
        problem = f"has several {option}s" if wanted is None else f"has no {option} {wanted!r}"
        raise SettingError(f"{url}: the dataset {problem}. Pass {option}= as one of {names}.")
    return wanted


def _stated_configs(card: AnyPath | None, shards: list[str]) -> tuple[dict[str, _Splits], str | None]:
    """Return the configs in the YAML header of a dataset's README, and the name of the default config."""
    import yaml

    header = re.match(rb"(?:\xef\xbb\xbf)?\s*---[ \r]*\n(.*?)\n---", content_of(card) if card else b"", re.DOTALL)
    configs = {}
    default = None
    try:
        for stated in ((header and load_yaml(header[1])) or {}).get("configs") or ():
            name = stated.get("config_name", _DEFAULT)
            configs[name] = _stated_splits(stated, shards)
            if str(stated.get("default")).lower() == "true" or (name == _DEFAULT and default is None):
                default = name
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, re.error) as error:
        raise Error(
            f"{card}: the configs cannot be read ({error}). Give the URLs of the dataset's files instead."
        ) from None
    return configs, default


def _stated_splits(config: dict[str, Any], shards: list[str]) -> _Splits:
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    given = config.get("data_files")
    if not given:
        return _inferred_splits(shards, folder)
    has_splits = isinstance(given, list) and isinstance(given[0], dict)
    by_split = {entry["split"]: entry["path"] for entry in given} if has_splits else {"train": given}
    splits = {}
    for split, globs in by_split.items():
        patterns = [_pattern(folder + glob) for glob in ([globs] if isinstance(globs, str) else globs)]
        splits[split] = list(dict.fromkeys(name for pattern in patterns for name in shards if pattern.fullmatch(name)))
    return splits


def _pattern(glob: str) -> re.Pattern[str]:
    if glob.count("*") > _MAX_WILDCARDS:
        raise re.error(f"a pattern has more than {_MAX_WILDCARDS} wildcards")
    parts = re.split(r"(\*\*/?|[*?]|\[[^\]]+\])", re.sub(r"\*{3,}", "**", glob.removeprefix("./")))
    return re.compile(
        "".join(
            _WILDCARDS.get(part, part.replace("[!", "[^") if part.startswith("[") else re.escape(part))
            for part in parts
        )
    )


def _inferred_configs(shards: list[str], wanted: str | None) -> dict[str, _Splits]:
    """Return the configs of a dataset whose README states none.

    There is only one, unless the files are the hub's Parquet conversion, or the user names a folder.
    """
    converted = [_CONVERTED.fullmatch(name) for name in shards]
    if all(converted) and not all(name.startswith("data/") for name in shards):
        configs = defaultdict[str, _Splits](lambda: defaultdict(list))
        for found in filter(None, converted):
            configs[found["config"]][found["split"]].append(found[0])
        return configs
    for folder in (f"{wanted}/", f"data/{wanted}/") if wanted else ():
        if any(name.startswith(folder) for name in shards):
            return {str(wanted): _inferred_splits(shards, folder)}
    return {_DEFAULT: _inferred_splits(shards, "")}


def _inferred_splits(shards: list[str], folder: str) -> _Splits:
    """Return the splits that `datasets` finds in a folder. The first rule that matches any file is used for all."""
    paths = {name: name.removeprefix(folder) for name in shards if name.startswith(folder)}
    sharded = defaultdict(list)
    for name, path in paths.items():
        if found := _SHARDED.fullmatch(path):
            sharded[found["split"]].append(name)
    if sharded:
        return sharded
    for rule in (_IN_A_FOLDERS_NAME, _IN_THE_FILES_NAME):
        patterns = {split: re.compile(rule.format("|".join(words))) for split, words in USUAL_SPLITS.items()}
        splits = {split: [name for name in paths if pattern.search(paths[name])] for split, pattern in patterns.items()}
        if any(splits.values()):
            return {split: names for split, names in splits.items() if names}
    return {"train": list(paths)}
