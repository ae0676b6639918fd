"""The report and the manual's site, in a real browser."""

import os
import shutil
import subprocess
import sys

import pytest
from manual import PROJECT
from planted import HOSTILE
from playwright.sync_api import sync_playwright

import wavefeed as wf

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND", "--autoplay-policy=no-user-gesture-required", "--mute-audio"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


def opened(browser, path, allowed):
    """A page that notes every error and dialog, and each request for anything that does not begin with `allowed`."""
    page = browser.new_page()
    page.trouble = []
    page.on("console", lambda message: page.trouble.append(message.text))
    page.on("pageerror", lambda error: page.trouble.append(error))
    page.on("dialog", lambda dialog: (page.trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(("data:", allowed)) or page.trouble.append(request.url))
    page.goto(path.as_uri())
    return page


@pytest.fixture(scope="module")
def page(browser, planted, tmp_path_factory):
    wf.check(planted, deep=True).write_report(path := tmp_path_factory.mktemp("report") / "out.html")
    return opened(browser, path, path.as_uri())


def test_the_manual_can_be_searched_from_disk_without_another_site(browser, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path], cwd=PROJECT, check=True
    )
    page = opened(browser, tmp_path / "models/whisper.html", tmp_path.as_uri())
    page.locator("input[name=query]").click()
    page.keyboard.type("glossary")
    page.locator(".md-search-result__link", has_text="Glossary").first.click()
    page.wait_for_url("**/concepts.html*")
    assert page.trouble == []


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
