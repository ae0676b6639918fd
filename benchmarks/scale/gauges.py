"""Time and memory. Linux only."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def timed(figures: dict[str, float], name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    figures[f"{name}, s"] = time.perf_counter() - began


@contextmanager
def watched(figures: dict[str, float]) -> Iterator[None]:
    """Note a block's time, and the private memory that it adds at its peak, without the index's mapped pages."""
    seen = [megabytes("RssAnon")]
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(0.01):
            seen.append(megabytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    with timed(figures, "time"):
        yield
    has_ended.set()
    figures |= {"private memory, MB": max(seen) - seen[0], "peak with mapped files, MB": megabytes("VmHWM")}


def megabytes(*fields: str, process: int | str = "self") -> float:
    """The sum of these fields of a process's status."""
    lines = (line.split() for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0].removesuffix(":") in fields) * 1024 / 1e6


def private_megabytes(process: int | str = "self") -> float:
    """Memory and page tables that are this process's alone. Pages of a mapped file are the page cache's."""
    return megabytes("RssAnon", "RssShmem", "VmPTE", process=process)
