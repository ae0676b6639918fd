"""Every name, parameter, flag and key that the manual shows is still there. More may be added."""

import re

import pytest
from manual import PAGES

from . import commands, findings, signatures
from .recordings import recorded

SHOWN = set(re.findall(r"(?<=[.`])\w+", "".join(page.read_text() for page in PAGES)))


@pytest.fixture(scope="module")
def instances(inputs):
    return signatures.instances(inputs)


def changes_in(name, old, exported, examples=()):
    if name not in exported:
        return ["it is no longer exported"]
    if "members" in old:  # the API's pages show every method, but no attribute that a constructor sets
        old = old | {
            "members": {key: kind for key, kind in old["members"].items() if kind != "attribute" or key in SHOWN}
        }
    new = signatures.description_of(name, exported[name], examples, old.get("members"))
    return signatures.changes_in_description(old, new)


@pytest.mark.parametrize("name", recorded("signatures"))
def test_exported_name(instances, name):
    examples, _ = instances
    assert changes_in(name, recorded("signatures")[name], signatures.exported("wavefeed"), examples) == []


@pytest.mark.system
@pytest.mark.parametrize("module", recorded("integrations"))
def test_integration(module):
    for name, old in recorded("integrations")[module].items():
        assert changes_in(name, old, signatures.exported(module)) == [], name


@pytest.mark.parametrize("name", recorded("returned"))
def test_returned_object(instances, name):
    _, returned = instances
    old = recorded("returned")[name]
    new = signatures.members_of(type(returned[name]), returned[name], old)
    assert signatures.changes_in_members(old, new) == []


@pytest.mark.parametrize("name", recorded("commands"))
def test_command(name):
    assert commands.changes_in_usage(recorded("commands")[name], commands.commands()[name]) == []


@pytest.mark.parametrize(
    ("topic", "keys_of"),
    [("reported", signatures.reported_keys), ("printed", commands.printed_keys)],
    ids=["reported", "printed"],
)
def test_keys(inputs, topic, keys_of):
    found = keys_of(inputs)
    for name, keys in recorded("keys")[topic].items():
        assert set(keys) <= set(found[name]), name


def test_kinds_of_finding(tmp_path):
    found = findings.findings(tmp_path)
    assert [finding for finding in recorded("findings") if finding not in found] == []


@pytest.mark.parametrize(
    ("function", "allowed"),
    [
        (lambda a, b=1, *, c=None: 0, True),
        (lambda a, b=1, *, added=0, c=None: 0, True),
        (lambda a=0, b=1, added=0, *, c=None, **others: 0, True),
        (lambda a, b=1: 0, False),
        (lambda renamed, b=1, *, c=None: 0, False),
        (lambda a, b=2, *, c=None: 0, False),
        (lambda a, b=1, *, c: 0, False),
        (lambda a, *, b=1, c=None: 0, False),
        (lambda a, added=0, b=1, *, c=None: 0, False),
        (lambda a, b=1, *, added, c=None: 0, False),
    ],
)
def test_a_signature_may_only_grow(function, allowed):
    old = signatures.parameters_of(lambda a, b=1, *, c=None: 0)
    changes = signatures.changes_in_parameters(old, signatures.parameters_of(function))
    assert (changes == []) == allowed
