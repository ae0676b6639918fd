"""The report stays small, whatever the corpus."""

import numpy as np
import pytest
from helpers import noise

import wavefeed as wf
from wavefeed.checks import report
from wavefeed.checks.findings import KINDS, found_at
from wavefeed.checks.inspection import FACTS
from wavefeed.problems import Place, Problem


@pytest.mark.system
def test_the_worst_corpus_makes_a_report_under_10_mb():
    """A million rows, every kind of finding with the text that grows most, and long clips of noise."""
    rows = [{"id": "&" * 9999, "audio": {"array": noise(45, 48_000), "sampling_rate": 48_000}, "text": "&" * 10**6}]
    corpus, facts, rng = wf.open(rows).select(np.zeros(10**6, int)), np.ones(10**6, FACTS), np.random.default_rng(0)
    facts["seconds"], facts["characters"] = rng.lognormal(2, 2, 10**6), rng.integers(1, 10**4, 10**6)
    long = "&" * 2000
    findings = [
        found_at(Problem(Place(long, n, long), long), kind, 1000 * k + n // 4)
        for k, kind in enumerate(KINDS)
        for n in range(400)
    ]
    assert len(report.page(corpus, facts, findings, "", rows=10**6, deep=True).encode()) < 10_000_000
