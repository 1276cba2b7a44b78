import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.rig import opened, sign_in

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE = 60_000


# Playwright holds this thread's event loop while it runs, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("TRADEONCE_REQUIRE_BROWSER") == "1" else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--no-first-run"])
        yield chromium
        chromium.close()


@pytest.fixture
def desk(tmp_path):
    with opened(tmp_path) as desk:
        yield desk


@pytest.fixture
def visit(browser):
    """Signs in. Every visit is checked for requests elsewhere, a stray token, script errors and policy violations."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(PATIENCE)
    page, origins, trouble = context.new_page(), [], []
    page.sent = []
    page.on("request", lambda request: page.sent.append(request.url))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on(
        "console", lambda said: "Failed to load resource" in said.text or said.type != "error" or trouble.append(said)
    )

    def visit(url, token="operator", secret=None):
        origins.append(f"{url}/")
        sign_in(page, url, secret or f"{token}-secret")
        return page

    yield visit
    cookies, stored = context.cookies(), context.storage_state()["origins"]
    context.close()
    assert page.sent
    assert [url for url in page.sent if not url.startswith(tuple(origins)) or "-secret" in url] == []
    assert (trouble, cookies, stored) == ([], [], [])
