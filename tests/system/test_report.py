"""The report, in a real browser."""

import os
import shutil

import pytest
from planted import HOSTILE
from playwright.sync_api import sync_playwright

import wavefeed as wf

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
