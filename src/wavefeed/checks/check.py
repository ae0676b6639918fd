"""`wavefeed.check`: every fault in a corpus, in one pass."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from wavefeed.checks import comparisons as comparing
from wavefeed.checks import report
from wavefeed.checks.findings import KINDS, Finding, found_at
from wavefeed.checks.inspection import Facts, inspect
from wavefeed.checks.outputs import checked_output, write_rows, writing
from wavefeed.corpus import open as opening
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, redacted
from wavefeed.text.encoding import Tokenizer

_ROW = re.compile(r"""row ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"): """)


class Checked:
    """The result of `wavefeed.check`."""

    findings: list[Finding]
    """By kind, with errors first. Each has `id`, `file`, `line`, `kind`, `severity`, `message` and `remedy`."""

    def __init__(self, corpus: Corpus, test: Corpus | None, facts: Facts, findings: list[Finding], deep: bool) -> None:
        order = {kind: place for place, kind in enumerate(KINDS)}
        self.findings = sorted(findings, key=lambda finding: (order[finding.kind], finding._place, finding.line))
        self._corpus, self._facts, self._deep = corpus, facts, deep
        self._inputs = [corpus] if test is None else [corpus, test]
        self._good = np.ones(len(corpus), bool)
        self._good[[found._place for found in findings if found.severity == "error" and found._place >= 0]] = False

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def clean(self) -> Corpus:
        """The rows without errors."""
        return self._corpus._where(self._good)

    def write_clean(self, path: str | os.PathLike[str]) -> None:
        """Write the rows without errors as JSON Lines, with absolute paths and with every duration."""
        with writing(checked_output(path, self._inputs)) as file:
            write_rows(file, self.clean, map(float, self._facts["seconds"][self._good]))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one page of HTML that needs nothing else, with plots, the findings, and some clips to listen to."""
        with writing(checked_output(path, self._inputs)) as file:
            file.write(report.page(self._corpus, self._facts, self.findings, self._verdict(), deep=self._deep).encode())

    def __repr__(self) -> str:
        return f"<Checked {self._corpus._stack.name}: {self._verdict()}>"

    def _verdict(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = [
            f"{n or 'no':{',' if n else ''}} {word}{'s' * (n != 1)}"
            for n, word in ((errors, "error"), (len(self.findings) - errors, "warning"))
        ]
        rows = len(self._good) + sum(table.summary.skipped for table in self._corpus._stack.tables)
        return f"{' and '.join(counts)}; {self._good.sum():,} of {rows:,} rows can be used"


def check(
    corpus: Any, *, deep: bool = False, tokenizer: Tokenizer | None = None, against: Any = None, **options: Any
) -> Checked:
    """Look at every row, in parallel, without stopping at a fault.

    Args:
        corpus: A corpus, or whatever `wavefeed.open` takes. Give the path to have unreadable lines listed too.
        deep: Decode all audio. Otherwise only headers and ends are read, which cannot show NaN samples, damage within
            a file, silence, clipping or upsampling.
        tokenizer: Look for text that it does not know.
        against: A test set, as a corpus or a path, in which to look for the same audio, text and speakers.
        options: For `wavefeed.open`.
    """
    if isinstance(corpus, Corpus) and options and (against is None or isinstance(against, Corpus)):
        raise SettingError(f"{next(iter(options))}= is for opening a path, and this corpus is open already.")
    corpus, test = opened(corpus, **options), None if against is None else opened(against, **options)
    found = inspect(corpus, deep=bool(deep), tokenizer=tokenizer)
    findings = [*_bad_lines(corpus), *found.findings, *comparing.within(corpus, found, deep=bool(deep))]
    if test is not None:
        if skipped := sum(table.summary.skipped for table in test._stack.tables):
            warnings.warn(f"{test._stack.name}: its {skipped:,} unreadable lines were not compared.", stacklevel=2)
        findings += comparing.against(corpus, found.facts, test, deep=bool(deep))
    return Checked(corpus, test, found.facts, findings, bool(deep))


def opened(given: Any, **options: Any) -> Corpus:
    """Bad lines become findings, so they are no warning."""
    if isinstance(given, Corpus):
        return given
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*bad rows left out")
        options["on_error"] = "skip"
        return opening.open(given, **options)


def unopened(path: str, error: Error) -> Finding:
    """The one finding for a manifest that gives no rows at all."""
    place = re.match(r"(.+?):(\d+): ", str(error))
    file, line = (place[1], int(place[2])) if place else (redacted(path), 1)
    return found_at(file, line, None, "unreadable_line", str(error)[place.end() if place else 0 :])


def _bad_lines(corpus: Corpus) -> Iterator[Finding]:
    for table in corpus._stack.tables:
        for line, message in table.summary.faults:
            file, _, cause = message.partition(f":{line}: ")
            row = _ROW.match(cause)
            kind = "duplicate_id" if "an earlier line has this id" in cause else "unreadable_line"
            yield found_at(file, line, row and ast.literal_eval(row[1]), kind, cause[row.end() if row else 0 :])
        if more := table.summary.skipped - len(table.summary.faults):
            last = table.summary.faults[-1][0]
            yield found_at(table.name, last, None, "unreadable_line", f"{more:,} more lines after this are unreadable.")
