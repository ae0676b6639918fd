"""`wavefeed.check`: find every problem in a corpus, in one pass."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from wavefeed.checks import comparisons, report
from wavefeed.checks.findings import KINDS, Finding, count_of, found_at
from wavefeed.checks.inspection import Facts, inspect
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.open import open as open_corpus
from wavefeed.errors import Error, SettingError, log_note, redacted
from wavefeed.export.output_file import checked_output, writing
from wavefeed.export.save import save_json_lines
from wavefeed.opening.misreadings import find_misreadings, misreadings_allowed
from wavefeed.problems import BadLinesWarning, Place, Problem, problem_of
from wavefeed.tables.side_files import SideFiles
from wavefeed.tables.view import View
from wavefeed.text.encoding import Tokenizer


class Checked:
    """The result of `wavefeed.check`."""

    findings: list[Finding]
    """The findings, grouped by kind, with errors first. Each has `id`, `file`, `line`, `kind`, `severity`, `message`
    and `remedy`, which says how to fix it.
    """

    def __init__(self, inputs: list[Corpus], facts: Facts, findings: list[Finding], deep: bool) -> None:
        """Sort the findings. `inputs` are the corpus and any test set."""
        order = {kind: index for index, kind in enumerate(KINDS)}
        self.findings = sorted(findings, key=lambda finding: (order[finding.kind], finding._index, finding.line))
        self._inputs = inputs
        self._corpus = inputs[0]
        self._facts = facts
        self._deep = deep
        self._good = np.ones(len(self._corpus), bool)
        self._good[[found._index for found in findings if found.severity == "error" and found._index >= 0]] = False

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def clean(self) -> Corpus:
        """The rows without errors."""
        return self._corpus.select(self._good)

    def write_clean(self, path: str | os.PathLike[str]) -> None:
        """Write the rows without errors as JSON Lines, with absolute paths and every duration.

        Audio that was given as bytes goes into a folder beside the file, whose name ends in `-files`. Signed URLs are
        written whole.

        Args:
            path: The file to write. It must not be one of the inputs.
        """
        self.clean.view.probe(keep_problems=True)
        save_json_lines(self.clean.view, checked_output(path, (corpus.view for corpus in self._inputs)))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write an HTML report that works offline, and is always under 10 MB.

        It has the verdict, plots, 30 findings of each kind, and up to 12 clips with a spectrogram, transcript and
        player.

        Args:
            path: The file to write. It must not be one of the inputs.
        """
        with writing(checked_output(path, (corpus.view for corpus in self._inputs)), self._corpus.view) as file:
            rows = _all_rows(self._corpus)
            page = report.page(self._corpus, self._facts, self.findings, verdict_of(self), rows=rows, deep=self._deep)
            file.write(page.encode())

    def __repr__(self) -> str:
        return f"<Checked {self._corpus.view.name}: {verdict_of(self)}>"


def verdict_of(checked: Checked) -> str:
    """Return the counts of errors, warnings and usable rows, in words."""
    errors = count_of(finding for finding in checked.findings if finding.severity == "error")
    counts = f"{_counted(errors, 'error')} and {_counted(count_of(checked.findings) - errors, 'warning')}"
    return f"{counts}; {checked._good.sum():,} of {_all_rows(checked._corpus):,} rows can be used"


def check(
    corpus: Any,
    *,
    deep: bool = False,
    tokenizer: Tokenizer | None = None,
    against: Any = None,
    engine: str = "local",
    **options: Any,
) -> Checked:
    """Check every row of a corpus in parallel, and return all problems instead of stopping at the first.

    Args:
        corpus: A corpus, or anything that `wavefeed.open` takes. Give the path to have unreadable lines listed too.
        deep: Decode all audio. Otherwise only each file's header and end are read, which cannot show NaN samples,
            damage within a file, silence, clipping or upsampling.
        tokenizer: A tokenizer, to find text that it does not know.
        against: A test set, to find the audio, text and speakers that the corpus shares with it. It is a corpus or a
            path. The rows that are reported are those that `Corpus.without` drops.
        engine: Where the rows are checked: "local" processes, or a running "ray" cluster. A corpus that was opened with
            Ray is always checked on Ray.
        options: Options of `wavefeed.open`. They apply to the test set too.

    Returns:
        The findings, the usable rows, and methods that write a clean manifest and a report.

    Raises:
        Error: The manifest cannot be split into rows, as with an unclosed CSV quote, bad syntax in a JSON document, or
            a damaged shard.

    Examples:
        >>> checked = wf.check("demo/manifest.jsonl", against="demo/test.jsonl")
        >>> checked.ok, len(checked.clean)
        (True, 96)
        >>> sorted({finding.kind for finding in checked.findings})
        ['shared_audio', 'shared_speaker', 'shared_text']
    """
    if isinstance(corpus, Corpus) and options and (against is None or isinstance(against, Corpus)):
        raise SettingError(
            f"{next(iter(options))}= applies only to a path, and this corpus is already open. Remove it."
        )
    inputs = [opened(given, engine=engine, **options) for given in (corpus, against) if given is not None]
    view = inputs[0].view
    deep = bool(deep)
    side_files = SideFiles.of(view)
    found = inspect(view, deep=deep, side_files=side_files, tokenizer=tokenizer)
    findings = [*_bad_lines(view), *_misreadings(view), *_columns_without_files(view, side_files), *found.findings]
    findings += comparisons.within(view, found, deep=deep)
    if against is not None:
        test = inputs[1].view
        if skipped := _skipped_lines(inputs[1]):
            log_note(f"{test.name}: {skipped:,} unreadable lines of the test set were not compared.")
        findings += comparisons.against(view, found.facts, test, deep=deep)
    return Checked(inputs, found.facts, findings, deep)


def opened(given: Any, **options: Any) -> Corpus:
    """Open a corpus without its bad lines. They become findings, so there is no warning about them."""
    if isinstance(given, Corpus):
        return open_corpus(given, engine=options.get("engine", "local"))
    with warnings.catch_warnings(action="ignore", category=BadLinesWarning), misreadings_allowed():
        options["on_error"] = "skip"
        return open_corpus(given, **options)


def unopened(path: str, error: Error) -> Finding:
    """Return the one finding for a manifest that gives no rows at all."""
    return found_at(problem_of(error, Place(redacted(path), 1)), "unreadable_line")


def _bad_lines(view: View) -> Iterator[Finding]:
    for table in view.tables:
        problems = table.origin.summary.problems
        for problem in problems:
            yield found_at(problem, problem.kind or "unreadable_line")
        if more := table.origin.summary.skipped - len(problems):
            last = Place(table.origin.name, problems[-1].place.line)
            finding = found_at(Problem(last, f"{more:,} more lines after this are unreadable."), "unreadable_line")
            yield replace(finding, _count=more)


def _misreadings(view: View) -> Iterator[Finding]:
    for table in view.tables:
        for misreading in find_misreadings(table):
            yield found_at(Problem(Place(table.origin.name, 1), misreading.cause), misreading.kind)


def _columns_without_files(view: View, side_files: SideFiles) -> Iterator[Finding]:
    for column in sorted(side_files.labels):
        cause = f"the column {column!r} looks like audio, but none of the sampled rows names a file that exists."
        yield found_at(Problem(Place(view.tables[0].origin.name, 1), cause), "column_without_files")


def _skipped_lines(corpus: Corpus) -> int:
    return sum(table.origin.summary.skipped for table in corpus.view.tables)


def _all_rows(corpus: Corpus) -> int:
    """Return the number of rows, including the lines that could not be read."""
    return len(corpus) + _skipped_lines(corpus)


def _counted(count: int, word: str) -> str:
    if count == 1:
        return f"1 {word}"
    return f"{count:,} {word}s" if count else f"no {word}s"
