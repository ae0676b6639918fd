"""MkDocs's hooks. They add the example scripts, the changelog and the commands' help, and redirect links to them."""

import re
from pathlib import Path
from typing import Any

import typer.main
from mkdocs.structure.files import File, Files

from wavefeed.cli import app

_EXAMPLES = Path(__file__).parents[1] / "examples"
_COMMANDS = "<!-- each command's help -->"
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
    method = (_EXAMPLES.parent / "benchmarks/README.md").read_text().replace("](../docs/", "](")
    files.append(File.generated(config, "benchmark-method.md", content=method))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    def on_the_site(link: re.Match[str]) -> str:
        anchor = Path(link[2]).name.replace(".", "")
        return f"]({link[1]}examples.md{'#' if anchor else ''}{anchor})"

    markdown = _LINK.sub(on_the_site, markdown).replace("](../CHANGELOG.md", "](changelog.md")
    markdown = markdown.replace("](../benchmarks/README.md", "](benchmark-method.md")
    return markdown.replace(_COMMANDS, _help_of_commands()) if _COMMANDS in markdown else markdown


def _help_of_commands() -> str:
    sections = []
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=f"wavefeed {name}", terminal_width=116)
        sections.append(f"## `wavefeed {name}`\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(sections)
