"""Running a manifest's shell command, which happens only with allow_commands=True."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from wavefeed.errors import Error
from wavefeed.limits import COMMAND_BYTES
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import shown

_TIMEOUT_FACTOR = 10  # a command may convert hours of audio


def output_of(command: Location) -> bytes:
    """Run `command` and return its standard output. Raise an error if it fails, or exceeds the time or size limit."""
    name = shown(command)
    seconds = _TIMEOUT_FACTOR * command.access.timeout
    if not command.access.allow_commands:
        raise Error(
            f"the audio is {name}, a shell command that does more than decode audio. Such commands are not run "
            "by default. If you trust the manifest, open it with allow_commands=True."
        )
    shell = ["bash", "-o", "pipefail"] if shutil.which("bash") else ["sh"]
    script = command.rstrip().removesuffix("|").replace("\0", "")
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(
            [*shell, "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=command.folder if os.path.isdir(command.folder) else None,
            process_group=0,
        ) as process,
    ):
        deadline = time.monotonic() + seconds
        timer = threading.Timer(seconds, _kill, [process])
        timer.start()
        try:
            pieces = _read_output(process, name)
            status = process.wait()
        finally:
            timer.cancel()
            _kill(process)
        if status == -signal.SIGKILL and time.monotonic() >= deadline:
            raise Error(f"{name} did not end within {seconds:g} s. Fix the command, or increase timeout=.")
        if status:
            stderr.seek(max(0, stderr.tell() - 300))
            stderr_end = stderr.read().decode(errors="replace").strip()
            raise Error(f"{name} ended with status {status}: {stderr_end}")
    return b"".join(pieces)


def _read_output(process: subprocess.Popen[bytes], name: str) -> list[bytes]:
    assert process.stdout
    pieces = []
    size = 0
    while piece := process.stdout.read(1 << 20):
        pieces.append(piece)
        size += len(piece)
        if size > COMMAND_BYTES:
            raise Error(f"{name} is past the limit of {COMMAND_BYTES:,} bytes. Split the recording.")
    return pieces


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
