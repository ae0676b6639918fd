"""Every link of the manual leads somewhere, and every public name has a docstring and a place in the API's pages."""

import inspect
import re
from importlib import import_module

import pytest
from manual import PAGES, PROJECT, is_as_shown

import wavefeed as wf


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def public_names(name, value):
    yield name, value
    if inspect.ismodule(value):
        for own in value.__all__:
            yield from public_names(f"{name}.{own}", getattr(value, own))
    elif inspect.isclass(value):
        for own, member in inspect.getmembers(value):
            owner = next(base for base in value.__mro__ if own in vars(base)) if not own.startswith("_") else object
            if owner.__module__.startswith("wavefeed") and (inspect.isroutine(member) or isinstance(member, property)):
                yield f"{name}.{own}", member


def is_documented(value):
    """A method may have the docstring of the one that it overrides. A class needs its own."""
    if inspect.isclass(value):
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    return not (callable(value) or isinstance(value, property) or inspect.ismodule(value)) or bool(
        inspect.getdoc(value)
    )


@pytest.mark.parametrize(
    "module",
    [
        "wavefeed",
        *(
            pytest.param(f"wavefeed.integrations.{own}", marks=pytest.mark.system)
            for own in ("transformers", "lightning")
        ),
    ],
)
def test_every_public_name_has_a_docstring_and_a_page(module):
    names = dict(public_names(module, import_module(module)))
    if module != "wavefeed":  # their methods are their frameworks' hooks
        names = {name: value for name, value in names.items() if not inspect.isroutine(value)}
    assert [name for name, value in names.items() if not is_documented(value)] == []
    shown = re.findall(r"^::: (.*)", "".join(page.read_text() for page in PAGES), re.MULTILINE)
    is_module = inspect.ismodule
    assert [
        name
        for name, own in names.items()
        if not is_module(own) and not any(f"{name}.".startswith(f"{part}.") for part in shown)
    ] == []


def test_the_checks_find_faults():
    class Bare(wf.Task):
        def more(self):
            pass

    assert (is_documented(Bare), is_documented(Bare.more), is_documented(Bare.example)) == (False, False, True)
    assert (is_as_shown("a 1.5\nb", "a ... b"), is_as_shown("a 1.5\nb c", "a ... b")) == (True, False)
