"""The `wavefeed` command, as tests run it."""

import io
import logging
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from wavefeed.cli import main


def run_in_process(*arguments):
    """What `helpers.run_wavefeed` gives, without the seconds that a new interpreter spends on imports."""
    command = ["wavefeed", *map(str, arguments)]
    stdout = io.StringIO()
    stderr = io.StringIO()
    status = 0
    with (
        patch.object(sys, "argv", command),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        # The command takes the process for its own, and changes these four.
        warnings.catch_warnings(),
        patch.object(logging.getLogger("wavefeed"), "handlers", []),
        patch.object(sys, "excepthook", sys.excepthook),
        patch.object(sys, "path", list(sys.path)),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
    return subprocess.CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())


def wavefeed(*arguments, status=0, run=run_in_process):
    """Run the command, which must end with `status`. Pass `run=run_wavefeed` where the process is the subject."""
    result = run(*arguments)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result
