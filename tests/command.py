"""The `wavefeed` command, as tests run it."""

from helpers import run_wavefeed


def wavefeed(*arguments, status=0):
    result = run_wavefeed(*arguments)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result
