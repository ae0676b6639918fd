"""The process that compiles one kernel, and the handle with which its parent waits for it.

In a separate process, compilation runs in parallel with the import of torch and with other compilations. The user's
numba settings also cannot affect it, and our settings cannot affect the user's numba.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from importlib import import_module

from wavefeed.kernels import machine
from wavefeed.kernels.object_file import CompileClaim, keep
from wavefeed.workers.threads import ONE_THREAD_ENVIRONMENT

_MAX_SECONDS = 300
_CODE_FOLLOWS = "machine code: "
_BOOTSTRAP = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); "
    "from wavefeed.kernels.compiler_process import main; main(*arguments)"
)


class CompilerProcess:
    """A running or finished compilation. It takes over `claim`, and never outlives this process."""

    def __init__(self, name: str, kinds: tuple[str, ...], claim: CompileClaim | None) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise RuntimeError("this program has no Python interpreter to run the compiler")
        self._owner = os.getpid()
        self._output = Future[tuple[str, str]]()
        arguments = [list(map(str, sys.path)), [self._owner, name, kinds, claim]]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps(arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[claim.lock] if claim else [],
            env=_environment(),
            process_group=0,  # Ctrl-C is for the parent alone to handle
        )
        atexit.register(self._end)
        threading.Thread(target=self._collect, name="wavefeed-compiler", daemon=True).start()

    def has_ended(self) -> bool:
        return self._output.done()

    def code(self) -> bytes:
        """Wait for the process, and return the machine code. If there is none, raise a RuntimeError with the cause."""
        printed, errors = self._output.result()
        _, found, code = printed.rpartition(_CODE_FOLLOWS)
        status = self._process.returncode
        if found and status == 0:
            return bytes.fromhex(code)
        if status < 0:
            raise RuntimeError(f"the compiler died of signal {-status} ({signal.strsignal(-status)})")
        raise RuntimeError(errors.strip() or f"the compiler exited with status {status}")

    def _collect(self) -> None:
        """Take the output and reap the process, also if no one ever asks for the code."""
        try:
            self._output.set_result(self._process.communicate())
        except Exception as error:
            self._output.set_exception(error)

    def _end(self) -> None:
        if self._owner == os.getpid():
            self._process.kill()
            self._process.wait()


def _environment() -> dict[str, str]:
    """Return the compiler's environment, without the user's numba variables such as NUMBA_DISABLE_JIT."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    overrides = {
        "NUMBA_DISABLE_JIT": "0",  # which overrides .numba_config.yaml too
        "PYTHONWARNINGS": "ignore",  # so that no warning becomes an error, or is reported as the cause of one
    }
    return inherited | ONE_THREAD_ENVIRONMENT | overrides


def main(parent: int, name: str, kinds: list[str], claim: tuple[str, int] | None) -> None:
    """Compile the kernel, save the code if there is a claim, and print the code."""
    signal.alarm(_MAX_SECONDS)  # so that nobody waits for ever
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    gc.disable()  # the process is short-lived, and numba makes millions of objects
    sys.modules["scipy"] = None  # type: ignore[assignment]  # numba would import it for BLAS, which no kernel calls
    try:
        code = import_module("wavefeed.kernels.compiling").machine_code(name, tuple(kinds))
        machine.loaded(code)  # if the code crashes LLVM, it does so here, before it is saved
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    if claim:
        keep(code, CompileClaim(*claim))
    print(_CODE_FOLLOWS + code.hex(), flush=True)
    os._exit(0)  # skip the interpreter's cleanup, for which the parent would wait


def _exit_with(parent: int) -> None:
    """End this process when the parent ends, even if that is killed."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
