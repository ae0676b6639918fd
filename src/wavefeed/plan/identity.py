"""Comparing the identities of two orders, and saying how they differ."""

from collections.abc import Mapping
from typing import Any

_FINGERPRINTS = {
    "corpus": "the rows' ids or their order differ",
    "costs": (
        "the rows' durations or token counts differ, or the speeds or the packing, or bucket= or drop_last=, or "
        "shortest_first= or the groups or a quadratic cost"
    ),
    "mix": "the mixture's sources or shares differ, or the shards' layout",
}


def differing(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    """The keys of `ours` whose values `theirs` does not share."""
    theirs = with_mix(theirs)
    return [key for key, value in with_mix(ours).items() if theirs.get(key) != value]


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], wording: str) -> list[str]:
    """Each difference in words. `wording` takes a key, their value and ours."""
    return [
        _FINGERPRINTS.get(key) or wording.format(key, theirs.get(key), ours[key]) for key in differing(theirs, ours)
    ]


def differences_between_ranks(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    return differences(theirs, ours, "{} is {!r} there and {!r} here")


def with_mix(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The identity with the fingerprint of its mixture under a key of its own."""
    costs, _, mix = str(identity["costs"]).partition("/")
    return {**identity, "costs": costs, "mix": mix}
