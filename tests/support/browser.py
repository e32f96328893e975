"""Chromium, driven by Playwright."""

import shutil

import pytest

from tests.support.web import make_session_cookie

PHONE_OPTIONS = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def open_tab(browser):
    """Return a function that opens a signed-in 1280×720 tab. A script error or a CSP violation fails the test."""
    contexts, errors = [], []

    def open_tab(server, name=None, **options):
        options = {"viewport": {"width": 1280, "height": 720}, "locale": "en-US", **options}
        contexts.append(browser.new_context(base_url=server.url, **options))
        if name is not None:
            cookie = {
                "name": server.app.config["SESSION_COOKIE_NAME"],
                "value": make_session_cookie(server.app, name)[0],
            }
            contexts[-1].add_cookies([{**cookie, "url": server.url}])
        tab = contexts[-1].new_page()
        tab.set_default_timeout(30_000)
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("console", lambda line: errors.append(line.text) if "Content Security Policy" in line.text else None)
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert errors == []


def send_keys(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def drag_over_phrase(tab, phrase):
    """Select `phrase` with the mouse. It must be within one text node of the item."""
    left, top, right, bottom = tab.evaluate(
        """(phrase) => {
          const nodes = [...document.querySelectorAll(".content [data-field]")].flatMap((e) => [...e.childNodes]);
          const node = nodes.find((candidate) => candidate.data?.includes(phrase));
          const range = new Range();
          range.setStart(node, node.data.indexOf(phrase));
          range.setEnd(node, range.startOffset + phrase.length);
          const rects = [...range.getClientRects()];
          return [rects[0].left + 1, rects[0].top + 8, rects.at(-1).right - 1, rects.at(-1).bottom - 8];
        }""",
        phrase,
    )
    tab.mouse.move(left, top)
    tab.mouse.down()
    tab.mouse.move(right, bottom, steps=2)
    tab.mouse.up()


def mark_evidence(tab, phrase, clause):
    """Attach the first occurrence of `phrase` to `clause` in the evidence editor."""
    tab.locator("#evidence-open").click()
    tab.locator("#evidence-phrase").fill(phrase)
    tab.locator("#evidence-clause").select_option(clause)
    tab.locator("#evidence-phrase").press("Enter")
