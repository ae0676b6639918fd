"""The package's structure: imports point one way, packages keep out of each other, and exported names exist."""

import ast
import re
import tomllib
from collections import defaultdict
from contextlib import nullcontext
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import wavefeed as wf
from wavefeed.integrations.versions import check_version

PROJECT = Path(__file__).parents[1]
SOURCE = PROJECT / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}
OF_NAMED_TUPLES = {"_asdict", "_make", "_replace"}


def package_of(module):
    """The folder or the file directly under wavefeed."""
    return [*module.split("."), ""][1]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imports_in(tree):
    """Each of our modules that `tree` imports, in functions and for type checking too, and the name that it takes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield (submodule, "") if submodule in MODULES else (node.module, alias.name)


def private_names_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            if isinstance(node, ast.Name):
                yield node.id
            elif ast.unparse(node.value) == "self":
                yield node.attr


def reached_across(modules):
    """The private attributes that a package uses of other objects, though only another package of ours defines them."""
    owners = defaultdict(set)
    for module, tree in modules.items():
        for name in private_names_defined_in(tree):
            owners[name].add(package_of(module))
    found = []
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if not isinstance(node, ast.Attribute) or not is_private(node.attr) or node.attr in OF_NAMED_TUPLES:
                continue
            if owners[node.attr] and package_of(module) not in owners[node.attr]:
                found.append(f"{module}:{node.lineno}: {ast.unparse(node)}")
    return found


def test_no_private_attribute_is_reached_across_packages():
    assert reached_across(MODULES) == []


def test_that_check_finds_one():
    assert reached_across(MODULES | {"wavefeed.cli.new": ast.parse("row._table")}) == ["wavefeed.cli.new:1: row._table"]


def test_no_private_name_is_imported():
    assert [
        (module, name) for module, tree in MODULES.items() for _, name in imports_in(tree) if is_private(name)
    ] == []


def test_there_is_no_import_circle_but_the_kernels_own():
    """`wavefeed` itself imports nothing until a name is used, and is there before any of its modules."""
    graph = {module: {other for other, _ in imports_in(tree)} for module, tree in MODULES.items()}
    outside_kernels = {module: others for module, others in graph.items() if package_of(module) not in ("", "kernels")}
    assert len(list(TopologicalSorter(outside_kernels).static_order())) >= len(outside_kernels)  # it raises at a circle


def test_no_folder_imports_from_one_below_it():
    table = (PROJECT / "docs/architecture.md").read_text()
    layers = re.findall(r"^\| `(\w+)/` \|", table, re.MULTILINE)
    assert set(layers) == {path.parent.name for path in SOURCE.glob("wavefeed/*/__init__.py")}
    for module, tree in MODULES.items():
        own = package_of(module)
        if own not in ("", "__main__"):
            below = layers[layers.index(own) + 1 :] if own in layers else layers
            assert not {package_of(other) for other, _ in imports_in(tree)} & set(below), module


def test_the_files_and_names_that_the_architecture_mentions_exist():
    page = (PROJECT / "docs/architecture.md").read_text()
    for file in re.findall(r"`((?:\w+/)+\w+\.py)`", page):
        assert (SOURCE / "wavefeed" / file).exists() or (PROJECT / file).exists(), file
    classes = {node.name for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
    assert set(re.findall(r"`([A-Z][a-z]\w+)[`.]", page)) <= classes


def test_every_exported_name_exists():
    for module in (wf, wf.augment, wf.compat, wf.features, wf.tasks, wf.text):
        assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize(
    ("package", "version", "works"),
    [
        ("transformers", "4.57.1", False),
        ("transformers", "5.2.0", False),
        ("transformers", "5.3.0.dev0", True),
        ("transformers", "5.27.1", True),
        ("transformers", "6.0.0", False),
        ("lightning", "2.5.5", False),
        ("lightning", "2.6.0", True),
    ],
)
def test_a_framework_outside_its_extra_is_refused_by_name(package, version, works):
    extra = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"][package]
    with nullcontext() if works else pytest.raises(ImportError, match=re.escape(f"needs {extra[-1]}, not {version}")):
        check_version(package, version)
