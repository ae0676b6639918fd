"""Users' text, shown so that it stays text."""

import html
import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """`text` with its control codes spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def as_html(value: object, most_characters: int = 400) -> str:
    """A value as escaped, shortened text for between tags. Users' text goes into no attribute."""
    text = visible(str(value)[: 2 * most_characters])
    if len(text) > most_characters:
        text = text[:most_characters] + "…"
    return html.escape(text, quote=False)
