"""The versions of other frameworks that the integrations work with. They override private parts of those."""

import re
from importlib.util import find_spec

from wavefeed.errors import SettingError

WORKING = {"transformers": ((5, 3), (6,)), "lightning": ((2, 6), (3,))}
"""The first version that works, and the first that is not known to. The extras in pyproject.toml say the same."""


class WrongVersion(SettingError, ImportError):
    """Another package is too old or too new."""


def refuse_other_version(package: str, version: str) -> None:
    first, beyond = WORKING[package]
    if not first <= tuple(map(int, re.findall(r"\d+", version)[:2])) < beyond:
        needed = f"{package}>={'.'.join(map(str, first))},<{beyond[0]}"
        fix = f"Run: pip install '{needed}'"
        if package == "lightning" and find_spec("nemo"):
            fix = "NeMo fails under that. Leave out LoaderCallback, and set steps= and the trainer's max_steps=."
        raise WrongVersion(f"wavefeed.integrations.{package} needs {needed}, not {version}. {fix}")
