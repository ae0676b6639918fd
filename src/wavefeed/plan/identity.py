"""Comparing the identities of two orders, and saying how they differ."""

from collections.abc import Mapping
from typing import Any

_FINGERPRINT_MESSAGES = {
    "corpus": "the rows' ids or their order differ",
    "costs": (
        "the rows' durations or token counts differ, or one of these settings: speeds, packing, bucket=, drop_last=, "
        "shortest_first=, group_by=, group_rows=, quadratic_seconds= or quadratic_tokens="
    ),
    "mix": "the mixture's sources or weights differ, or the shards' layout",
}


def differing_keys(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    """Return the keys of `ours` that have another value in `theirs`."""
    theirs = _with_mix_key(theirs)
    return [key for key, value in _with_mix_key(ours).items() if theirs.get(key) != value]


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], template: str) -> list[str]:
    """Return each difference in words. `template` is formatted with the key, their value and our value."""
    return [
        _FINGERPRINT_MESSAGES.get(key) or template.format(key, theirs.get(key), ours[key])
        for key in differing_keys(theirs, ours)
    ]


def differences_between_ranks(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    return differences(theirs, ours, "{} is {!r} there and {!r} here")


def _with_mix_key(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the identity with the mixture's fingerprint moved from "costs" to a separate key, "mix"."""
    costs, _, mix = str(identity["costs"]).partition("/")
    return {**identity, "costs": costs, "mix": mix}
