"""The supported versions of other frameworks. The integrations override private parts of these frameworks."""

import re
from importlib.util import find_spec

from wavefeed.errors import SettingError

WORKING = {"transformers": ((5, 3), (6,)), "lightning": ((2, 6), (3,))}
"""The first version that works, and the first that is not known to work. Keep pyproject.toml's extras equal."""


class WrongVersion(SettingError, ImportError):
    """The error for a package that is too old or too new."""


def check_version(package: str, version: str) -> None:
    first, beyond = WORKING[package]
    if not first <= tuple(map(int, re.findall(r"\d+", version)[:2])) < beyond:
        needed = f"{package}>={'.'.join(map(str, first))},<{beyond[0]}"
        fix = f"Run: pip install '{needed}'"
        if package == "lightning" and find_spec("nemo"):
            fix = "NeMo fails with that version. Remove LoaderCallback, and set steps= and the trainer's max_steps=."
        raise WrongVersion(f"wavefeed.integrations.{package} needs {needed}, not {version}. {fix}")
