"""Every link of the manual leads somewhere, and every public name has a docstring and a place in the API's pages."""

import inspect
import re
from importlib import import_module

import pytest
from manual import PAGES, PROJECT, is_as_shown, public_names

import wavefeed as wf


@pytest.mark.parametrize("page", [*PAGES, PROJECT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(PROJECT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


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


def test_every_option_is_described_in_its_docstring():
    """The adapters imitate other projects. Users do not construct these classes, and `Clip` has internal methods."""
    missing, skipped = [], ("wavefeed.compat", "wavefeed.Clip.")
    for name, value in public_names("wavefeed", wf):
        if callable(value) and not name.startswith(skipped) and value not in (wf.Error, wf.Batch, wf.Row):
            text = f"{inspect.getdoc(value)} {value.__init__.__doc__ if inspect.isclass(value) else ''}"
            options = [p.name for p in inspect.signature(value).parameters.values() if p.default is not p.empty]
            missing += [f"{name}: {option}" for option in options if not re.search(rf"\b{option}\b", text)]
    assert missing == []


def test_the_main_names_have_an_example():
    main = [wf.open, wf.mix, wf.Corpus, wf.Loader, wf.Task, wf.tasks.ASR, wf.features.Fbank, wf.check, wf.prepare]
    assert [value for value in main if ">>>" not in value.__doc__] == []


def test_the_overview_of_tasks_names_them_all():
    assert [name for name in wf.tasks.__all__ if f"`{name}`" not in (PROJECT / "docs/tasks.md").read_text()] == []


def test_the_checks_find_errors():
    class Bare(wf.Task):
        def more(self):
            pass

    assert (is_documented(Bare), is_documented(Bare.more), is_documented(Bare.example)) == (False, False, True)
    assert (is_as_shown("a 1.5\nb", "a ... b"), is_as_shown("a 1.5\nb c", "a ... b")) == (True, False)
