"""The report, as a real browser shows it without a network."""

import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import TOY

MARKUP = "<img src=x onerror=alert(1)> &amp; {{ 7 }}"


@pytest.fixture
def show(rlparity, tmp_path):
    """Runs a check, moves its report away from the other files, and opens it."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: requests.append(request.url))

        def run(*arguments):
            rlparity("check", *arguments, "--config", TOY, "--out", "out")
            page.goto((tmp_path / "out" / "report.html").rename(tmp_path / "moved.html").as_uri())
            return page

        yield run
        assert {url for url in requests if not url.startswith("data:")} == {page.url}
        browser.close()


@pytest.mark.nightly
def test_the_verdict_and_cause_come_first_and_every_picture_shows(show, rlparity, toy_baselines):
    page = show("numpy", "numpy", "--set-b", "actor_lr=0", "--seeds", 6, "--baselines", toy_baselines)
    assert page.inner_text("h1") == "Diverged"
    lead = page.locator(".lead").first
    assert lead.inner_text().startswith("learning-rate in update, on side b")
    assert (
        lead.bounding_box()["y"] < page.locator("#ladder").bounding_box()["y"] < page.viewport_size["height"]
    )
    assert page.locator("#ladder td:nth-of-type(1)").all_inner_texts() == [
        *("passed", "passed", "passed", "failed", "passed", "failed", "failed")
    ]
    drawn = "images => images.filter(image => image.naturalWidth > 0).length"
    for rung, pictures in {"update": 1, "rollout": 2, "twin": 2, "curves": 1}.items():
        assert page.eval_on_selector_all(f"#{rung} img", drawn) == pictures
    assert "relabelled" in page.inner_text("#curves")
    assert "mujoco" in page.inner_text("#versions")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert rlparity(*shlex.split(page.inner_text("#command"))[1:]).status == 1


def test_users_text_stays_text(show, tmp_path):
    (tmp_path / f"{MARKUP}.py").write_text(
        "import unruly\nclass Learner(unruly.NumpyLearner):\n"
        f" def update(self, batch): raise OSError({MARKUP!r})"
    )
    page = show("numpy", f"{MARKUP}.py:Learner", "--only", "structure,update")
    assert page.inner_text("h1") == "No verdict"
    assert f"update raised OSError: {MARKUP}" in page.inner_text(".lead")
    assert f"{MARKUP}.py:Learner" in shlex.split(page.inner_text("#command"))
    assert page.locator("img, script").count() == 0
