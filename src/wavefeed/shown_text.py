"""Escaping of users' text, so that a terminal or a browser displays it and does not interpret it."""

import html
import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Return `text` with its control characters escaped."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def as_html(value: object, max_characters: int = 400) -> str:
    """Return a value as shortened, escaped text for use between HTML tags. The result is not safe in an attribute."""
    text = visible(str(value)[: 2 * max_characters])
    if len(text) > max_characters:
        text = text[:max_characters] + "…"
    return html.escape(text, quote=False)
