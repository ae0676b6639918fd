"""An installation that has compiled nothing yet: its compilers' lives, and all that can go wrong for a kernel."""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from helpers import assert_all_end, output_of, start_script, write_jsonl

import wavefeed as wf

WARNING = "wavefeed runs slower code"
FEATURES = """
    import zlib
    import numpy as np
    import wavefeed as wf

    samples = np.random.default_rng(0).normal(0, 0.1, 9999).astype(np.float32)
    print(zlib.crc32(wf.features.LogMel(fft_size=693)._frames(samples, None).tobytes()))
"""  # for a size like this the extractor waits for its kernel
LOADER = """
    import sys, zlib
    import wavefeed as wf

    task = wf.tasks.ASR(features=wf.features.LogMel(fft_size=int(sys.argv[2])))
    loader = wf.Loader(wf.open(sys.argv[1]), task, batch_rows=2, workers=3)
    print([zlib.crc32(batch["speech"].numpy().tobytes()) for batch in loader])
"""
# Each compiler notes its process id, and then waits while the file `hold` is there.
SITE = """
import os, pathlib, sys, time

if "compiler_process" in " ".join(sys.orig_argv):
    class Watch:
        def find_spec(self, name, *rest):
            if name == "numba":
                site = pathlib.Path(__file__).parent
                (site / "compilers" / str(os.getpid())).touch()
                while (site / "hold").exists():
                    time.sleep(0.02)

    sys.meta_path.insert(0, Watch())
"""


class Installation:
    """A copy of the package without machine code, with an empty cache."""

    def __init__(self, folder):
        self.site = folder / "site"
        self.cache = folder / "cache"
        self.pycache = self.site / "wavefeed" / "kernels" / "__pycache__"
        self.hold = self.site / "hold"
        shutil.copytree(Path(wf.__file__).parent, self.site / "wavefeed", ignore=shutil.ignore_patterns("__pycache__"))
        (self.site / "sitecustomize.py").write_text(SITE)
        (self.site / "compilers").mkdir()

    def start(self, source, *arguments, **variables):
        folder = self.site.parent / f"run-{time.monotonic_ns()}"
        folder.mkdir()
        own = {"PYTHONPATH": str(self.site), "WAVEFEED_CACHE": str(self.cache)}
        return start_script(folder, source, *arguments, env=os.environ | own | variables)

    def run(self, source, *arguments, warnings=0, **variables):
        """What the script prints. It must succeed, with so many of our warnings."""
        return finished(self.start(source, *arguments, **variables), warnings)

    def compilers(self):
        """The ids of all processes that have begun to compile."""
        return [int(path.name) for path in (self.site / "compilers").iterdir()]

    def held_compilers(self, count):
        deadline = time.monotonic() + 60
        while len(self.compilers()) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return [psutil.Process(pid) for pid in self.compilers()]


def finished(process, warnings=0):
    out, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    assert err.count(WARNING) == warnings, err
    return out


@pytest.fixture
def fresh(tmp_path):
    return Installation(tmp_path)


@pytest.fixture(scope="module")
def by_kernel(tmp_path_factory):
    return output_of(start_script(tmp_path_factory.mktemp("usual"), FEATURES))


def test_ranks_share_one_compile_and_later_runs_need_none(fresh, by_kernel):
    ranks = [fresh.start(FEATURES) for _ in range(3)]
    assert [finished(rank) for rank in ranks] == [by_kernel] * 3
    assert fresh.run(FEATURES) == by_kernel
    assert len(fresh.compilers()) == 1


def test_workers_share_their_parents_compile(fresh, manifest):
    fresh.run(LOADER, manifest, 693)
    assert len(fresh.compilers()) == 1


def test_a_loader_does_not_wait_for_the_usual_sizes_and_its_batches_are_the_same(fresh, manifest):
    fresh.hold.touch()
    while_compiling = fresh.run(LOADER, manifest, 400)
    assert len(fresh.compilers()) == 1
    fresh.hold.unlink()
    fresh.run(FEATURES)
    assert fresh.run(LOADER, manifest, 400) == while_compiling


def test_the_bench_command_times_the_kernels_and_not_what_stands_in(fresh, sounds, tmp_path):
    manifest = write_jsonl(tmp_path / "rows.jsonl", [{"audio": str(sounds["16k.flac"])}])
    command = "import runpy; runpy.run_module('wavefeed', run_name='__main__')"
    fresh.run(command, "bench", manifest, "--workers", 1, "--seconds", 0.01)
    assert {"flac", "spectrum"} <= {path.name.split(".")[0] for path in fresh.pycache.glob("*.o")}


def test_numbas_variables_do_not_reach_the_compiler(fresh, by_kernel):
    assert fresh.run(FEATURES, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1", NUMBA_CPU_NAME="generic") == by_kernel


def test_with_no_folder_to_write_to_the_kernel_still_runs(fresh, by_kernel):
    fresh.pycache.touch()
    fresh.cache.touch()
    assert fresh.run(FEATURES) == by_kernel


def test_a_damaged_object_file_is_made_again(fresh, by_kernel):
    fresh.run(FEATURES)
    (path,) = fresh.pycache.glob("*.o")
    path.write_bytes(path.read_bytes()[:1000])
    assert fresh.run(FEATURES) == by_kernel
    assert fresh.run(FEATURES) == by_kernel
    assert len(fresh.compilers()) == 2


@pytest.mark.parametrize(
    ("module", "source"),
    [("numba", "raise ImportError('needs another NumPy')"), ("llvmlite", "raise OSError('no library')")],
)
def test_a_loader_works_with_one_warning_where_an_import_fails(fresh, manifest, module, source):
    (fresh.site / f"{module}.py").write_text(source)
    fresh.run(LOADER, manifest, 693, warnings=1)


def test_a_compiler_that_is_killed_leaves_plain_code_to_this_run_alone(fresh, by_kernel):
    fresh.hold.touch()
    process = fresh.start(FEATURES)
    (compiler,) = fresh.held_compilers(1)
    compiler.kill()
    finished(process, warnings=1)
    fresh.hold.unlink()
    assert fresh.run(FEATURES) == by_kernel


def test_a_rank_takes_over_the_compile_of_one_that_dies(fresh, by_kernel):
    fresh.hold.touch()
    first = fresh.start(FEATURES)
    compilers = fresh.held_compilers(1)
    second = fresh.start(FEATURES)
    first.kill()
    first.communicate()
    assert_all_end(compilers)
    fresh.hold.unlink()
    assert finished(second) == by_kernel


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_kernels_compile_side_by_side_and_end_with_their_parent(fresh, ending):
    source = """
        import signal, time
        import wavefeed as wf
        from wavefeed.kernels.kernel import Arguments, compile_ahead

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts out ignoring it
        wf.features.Fbank()
        compile_ahead("flac.frames", Arguments(0))
        time.sleep(170)
    """
    fresh.hold.touch()
    process = fresh.start(source)
    compilers = fresh.held_compilers(2)
    process.send_signal(ending)
    process.communicate(timeout=30)
    assert_all_end(compilers)


def test_an_exit_does_not_wait_for_a_compile(fresh):
    fresh.hold.touch()
    source = """
        import psutil
        import wavefeed as wf

        wf.features.Fbank()
        (compiler,) = psutil.Process().children()
        print(compiler.pid)
    """
    assert not psutil.pid_exists(int(fresh.run(source)))


def test_a_fork_gets_the_kernel_that_its_parent_began_to_compile(fresh, by_kernel):
    fork = """
    import os, sys
    import wavefeed as wf

    wf.features.Fbank()
    child = os.fork()
    if child:
        _, status = os.waitpid(child, 0)
        sys.exit(os.waitstatus_to_exitcode(status))
    """
    assert fresh.run(fork + FEATURES) == by_kernel
    assert len(fresh.compilers()) == 1


def test_commands_that_need_no_kernel_start_no_compiler(fresh, manifest):
    source = """
        import runpy, sys

        def report_compilers(event, arguments):
            if event == "subprocess.Popen" and "compiler_process" in str(arguments[1]):
                print("a compiler was started", file=sys.stderr, flush=True)

        sys.addaudithook(report_compilers)
        runpy.run_module("wavefeed", run_name="__main__")
    """
    for command in ("--help", "ls", "stats", "check"):
        _, errors = fresh.start(source, command, manifest).communicate(timeout=180)
        assert "a compiler was started" not in errors
        assert "Traceback" not in errors
