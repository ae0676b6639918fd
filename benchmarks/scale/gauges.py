"""Time and memory. Linux only."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def timed(figures: dict[str, float], name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    figures[f"{name}, s"] = time.perf_counter() - began


def megabytes(*fields: str, process: int | str = "self") -> float:
    """The sum of these fields of a process's status."""
    lines = (line.split() for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0].removesuffix(":") in fields) * 1024 / 1e6


def private_megabytes(process: int | str = "self") -> float:
    """Memory and page tables that are this process's alone. Pages of a mapped file are the page cache's."""
    return megabytes("RssAnon", "RssShmem", "VmPTE", process=process)
