"""Headless Chromium for tests. Import `browser` and `page` into a test module to use them."""

import shutil
from urllib.parse import urlsplit

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its event loop occupies the thread."""
    executable = next(filter(None, map(shutil.which, NAMES)), None)
    if executable is None:
        pytest.skip("no Chromium on PATH, so the browser tests did not run; .ci/run installs it")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab that reaches only this machine. It notes its `requests`, and as `problems` any dialog or error."""
    context = browser.new_context()
    tab = context.new_page()
    tab.requests, tab.problems = [], []

    def is_remote(url):
        return urlsplit(url).hostname not in (None, "localhost", "127.0.0.1")

    def on_dialog(dialog):
        tab.problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    context.route(is_remote, lambda route: route.abort())
    tab.on("request", lambda request: tab.requests.append(request.url))
    tab.on("dialog", on_dialog)
    tab.on("pageerror", lambda error: tab.problems.append(str(error)))
    # What the page's own security policy blocks makes no request, and shows only here.
    tab.on("console", lambda message: message.type == "error" and tab.problems.append(message.text))
    yield tab
    context.close()


def copied(tab, button):
    """What the button puts on the clipboard."""
    button.click()
    return pasted(tab)


def pasted(tab):
    box = tab.evaluate_handle("document.body.appendChild(document.createElement('textarea'))").as_element()
    box.press("ControlOrMeta+v")
    return box.input_value()
