"""MkDocs's hooks. They make pages of the example scripts and the changelog, and point the manual's links there."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_EXAMPLES = Path(__file__).parents[1] / "examples"
_LINK = re.compile(r"\]\(((?:\.\./)*)\.\./examples/?([^)]*)\)")


def on_files(files: Files, config: Any) -> Files:
    parts = ["# Example scripts\n\nThese are in the repository's folder `examples`. Each trains a model."]
    for folder in (_EXAMPLES, _EXAMPLES / "distributed"):
        parts.append(f"## {'Models' if folder == _EXAMPLES else 'Distributed'}")
        for script in sorted(folder.glob("*.py")):
            parts.append(f"### `{script.name}`\n\n```python\n{script.read_text()}```")
    files.append(File.generated(config, "examples.md", content="\n\n".join(parts)))
    changelog = (_EXAMPLES.parent / "CHANGELOG.md").read_text().replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    def on_the_site(link: re.Match[str]) -> str:
        anchor = Path(link[2]).name.replace(".", "")
        return f"]({link[1]}examples.md{'#' if anchor else ''}{anchor})"

    return _LINK.sub(on_the_site, markdown).replace("](../CHANGELOG.md", "](changelog.md")
