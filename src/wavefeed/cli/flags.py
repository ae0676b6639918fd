"""Rewrites the Python options in a message as the running command's flags: `on_error="skip"` as `--on-error skip`."""

import ast
import re
import shlex
from collections.abc import Mapping

_STRING = r"""(?:"[^"]*"|'[^']*')"""
_TOKENS = re.compile(
    rf"""(?P<kept>(?<![\w.]){_STRING}|\w\([^()]*\))"""  # users' text is quoted, and a call is Python
    rf"""|(?<![^\s(`])(?P<name>[a-z_]+)"""
    rf"""(?:=(?P<value>{_STRING}|\{{[^{{}}]*\}}|\[[^\[\]]*\]|True|False|\d[\d_]*(?:\.\d+)?|[A-Z]+)?(?=[.,;:)`]*(?:\s|$))"""
    r"""|(?= must be ))"""
)
_flags: dict[str, str] = {}


def use_flags(flags: Mapping[str, str]) -> None:
    """Set the running command's flag for each Python option."""
    _flags.clear()
    _flags.update(flags)


def with_flags(message: str, flags: Mapping[str, str] = _flags) -> str:
    """Return `message` with a flag in place of each option that has one. By default they are the running command's."""

    def rewritten(found: re.Match[str]) -> str:
        flag = flags.get(found["name"] or "")
        is_plain_word = "=" not in found[0] and found.start() > 0 and "_" not in found[0]
        if flag is None or is_plain_word:
            return found[0]
        try:
            return _spelled(flag, ast.parse(found["value"], mode="eval").body) if found["value"] else flag
        except SyntaxError:
            return found[0]

    return _TOKENS.sub(rewritten, message)


def _spelled(flag: str, value: ast.expr) -> str:
    if isinstance(value, ast.Dict):
        pairs = zip(value.keys, value.values, strict=True)
        return " ".join(f"{flag} {shlex.quote(f'{_text(key)}={_text(item)}')}" for key, item in pairs)
    if isinstance(value, ast.List):
        return " ".join(_spelled(flag, item) for item in value.elts)
    if isinstance(value, ast.Constant) and isinstance(value.value, bool):
        return flag if value.value else f"--no-{flag.removeprefix('--')}"
    return f"{flag} {shlex.quote(_text(value))}"


def _text(value: ast.expr | None) -> str:
    if isinstance(value, ast.Constant):
        return "" if value.value is None else "..." if value.value is ... else str(value.value)
    return ast.unparse(value) if value else ""
