"""A dataset on the Hugging Face hub: which of its files hold a config's split."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.splits import USUAL_SPLITS, is_of_split
from wavefeed.storage.access import Access
from wavefeed.storage.paths import AnyPath, RemotePath, content_of, files_under
from wavefeed.storage.remote import Remote

_DATASET = re.compile(r"hf://datasets/(?P<name>[^/@*]+/[^/@*]+)(?:@(?P<revision>refs/\w+/\w+|[^/]+))?/?")
_SHARDED = re.compile(r"(?P<split>[^/]+)-\d{5}-of-\d{5}[^/]*$")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SHARDS = (".parquet", ".tar")
_DEFAULT = "default"
_SHOWN_NAMES = 20

_Splits = dict[str, list[str]]
"""The names of each split's files."""


def is_dataset(given: object) -> bool:
    """Whether it names a whole dataset, and not some of its files."""
    return isinstance(given, str) and _DATASET.fullmatch(given) is not None


def shards_of(url: str, config: str | None, split: str | None, access: Access) -> tuple[list[AnyPath], str | None]:
    """The Parquet files or tars of one split, and its name. If the dataset has none, it gives the dataset's folder.

    Their addresses hold the present commit, so that a later one changes nothing in a run.
    """
    folder = RemotePath(_pinned(url, access), access)
    files = files_under(folder)
    shards = [name for name in files if name.endswith(_SHARDS)]
    if not shards or any(name.rpartition("/")[2].startswith("metadata.") for name in files):
        if config is not None:
            raise SettingError(
                f"{url}: it holds no Parquet files or tars, so give its folder's path in place of config=."
            )
        return [folder], None
    configs, default = _stated_configs(files.get("README.md"), shards)
    configs = configs or _inferred_configs(shards)
    splits = configs[_chosen(url, "config", config or default, configs)]
    split = _chosen(url, "split", split, splits)
    names = [name for name in splits[split] if name.endswith(".parquet")] or splits[split]
    if not names:
        raise Error(f"{url}: the split {split!r} has no Parquet files or uncompressed tars. Give its files' own paths.")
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
        lack = f"it has several {option}s" if wanted is None else f"it has no {option} {wanted!r}"
        raise SettingError(f"{url}: {lack}. Pass {option}= as one of {names}.")
    return wanted


def _stated_configs(card: AnyPath | None, shards: list[str]) -> tuple[dict[str, _Splits], str | None]:
    """The configs that the YAML at the top of a dataset's README gives, and which is the default."""
    import yaml

    header = re.match(rb"\s*---\r?\n(.*?)\n---", content_of(card) if card else b"", re.DOTALL)
    configs = {}
    default = None
    try:
        for stated in ((header and yaml.load(header[1], yaml.CBaseLoader)) or {}).get("configs") or ():
            name = stated.get("config_name", _DEFAULT)
            configs[name] = _stated_splits(stated, shards)
            if stated.get("default") == "true" or (name == _DEFAULT and default is None):
                default = name
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, re.error) as error:
        raise Error(f"{card}: its configs cannot be read ({error}). Give the paths of its files instead.") from None
    return configs, default


def _stated_splits(config: dict[str, Any], shards: list[str]) -> _Splits:
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    given = config.get("data_files")
    if not given:
        return _inferred_splits([name for name in shards if name.startswith(folder)])
    has_splits = isinstance(given, list) and isinstance(given[0], dict)
    by_split = {own["split"]: own["path"] for own in given} if has_splits else {"train": given}
    splits = {}
    for split, globs in by_split.items():
        patterns = [_pattern(folder + glob) for glob in ([globs] if isinstance(globs, str) else globs)]
        splits[split] = list(dict.fromkeys(name for own in patterns for name in shards if own.fullmatch(name)))
    return splits


def _pattern(glob: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*/?|[*?]|\[[^\]]+\])", glob.removeprefix("./"))
    return re.compile(
        "".join(_WILDCARDS.get(part, part if part.startswith("[") else re.escape(part)) for part in parts)
    )


def _inferred_configs(shards: list[str]) -> dict[str, _Splits]:
    """Without a card, folders that lie above the splits' files are configs, if there are several."""
    by_folder = defaultdict(list)
    for name in shards:
        folder, slash, _ = name.removeprefix("data/").partition("/")
        by_folder[folder if slash and not _usual_split(folder) else _DEFAULT].append(name)
    return {config: _inferred_splits(names) for config, names in by_folder.items()}


def _inferred_splits(shards: list[str]) -> _Splits:
    splits = defaultdict(list)
    for name in shards:
        sharded = _SHARDED.search(name)
        folder = name.rpartition("/")[0].rpartition("/")[2]
        is_converted = (
            re.search(r"/\d{4}\.parquet$", name) and folder != "data"
        )  # as on the branch refs/convert/parquet
        splits[sharded["split"] if sharded else folder if is_converted else _usual_split(name) or "train"].append(name)
    return splits


def _usual_split(path: str) -> str | None:
    return next((split for split, words in USUAL_SPLITS.items() if any(is_of_split(path, own) for own in words)), None)
