"""The report, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from helpers import noise
from planted import HOSTILE
from playwright.sync_api import sync_playwright

import wavefeed as wf
from wavefeed.checks import report
from wavefeed.checks.findings import KINDS, found_at
from wavefeed.checks.inspection import FACTS
from wavefeed.faults import Fault, Place

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND", "--autoplay-policy=no-user-gesture-required", "--mute-audio"]


@pytest.fixture(scope="module")
def page(planted, tmp_path_factory):
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    wf.check(planted, deep=True).write_report(path := tmp_path_factory.mktemp("report") / "out.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.trouble = []
        page.on("console", lambda message: page.trouble.append(message.text))
        page.on("pageerror", lambda error: page.trouble.append(error))
        page.on("dialog", lambda dialog: (page.trouble.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", path.as_uri())) or page.trouble.append(request.url),
        )
        page.goto(path.as_uri())
        yield page


def test_the_verdict_comes_first_and_plots_draw(page):
    assert page.inner_text("body").startswith("Not ready to train\n\n16 errors and 8 warnings; 984 of 1,000 rows")
    for mark, least in ((".bar", 20), (".dot", 900), (".odd", 2)):
        sizes = page.eval_on_selector_all(mark, "marks => marks.map(mark => mark.getBoundingClientRect().height)")
        assert (len(sizes) >= least, min(sizes) > 0) == (True, True)
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalHeight)") == [128] * 12


def test_a_clip_plays_with_no_error_and_no_request(page):
    played = "async a => { await a.play(); await new Promise(done => a.onended = done); return a.currentTime }"
    assert page.locator("article", has_text="Clipping").locator("audio").evaluate(played) == pytest.approx(1, abs=0.15)
    assert page.trouble == []


def test_html_in_a_transcript_or_a_path_stays_text(page):
    text = page.evaluate("document.body.textContent")
    assert HOSTILE.replace("\x1b", r"\x1b") in text
    assert "<img src=x onerror=alert(1)><script>alert(2)<script>" in text
    assert page.locator("script, [onerror]").count() == 0


@pytest.mark.parametrize("width", [1280, 360])
def test_nothing_overflows(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_worst_corpus_makes_a_report_under_10_mb():
    """A million rows, every kind of finding with the text that grows most, and long clips of noise."""
    rows = [{"id": "&" * 9999, "audio": {"array": noise(45, 48_000), "sampling_rate": 48_000}, "text": "&" * 10**6}]
    corpus, facts, rng = wf.open(rows).select(np.zeros(10**6, int)), np.ones(10**6, FACTS), np.random.default_rng(0)
    facts["seconds"], facts["characters"] = rng.lognormal(2, 2, 10**6), rng.integers(1, 10**4, 10**6)
    long = "&" * 2000
    findings = [
        found_at(Fault(Place(long, n, long), long), kind, 1000 * k + n)
        for k, kind in enumerate(KINDS)
        for n in range(400)
    ]
    assert len(report.page(corpus, facts, findings, "", deep=True).encode()) < 10_000_000
