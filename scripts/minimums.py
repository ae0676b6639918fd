"""Print the lowest version that pyproject.toml allows of each dependency, and of the extras that have no other test."""

import re
import tomllib
from pathlib import Path

EXTRAS = ("excel", "http", "plot")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [requirement for extra in EXTRAS for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    print(re.sub(r">=([^,]+).*", r"==\1", requirement))
