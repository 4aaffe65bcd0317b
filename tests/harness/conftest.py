import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.daemons import skip


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        if not chromium and not os.path.exists(playwright.chromium.executable_path):
            skip("there is no browser; install chromium, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    trouble = []
    page = browser.new_context(
        offline=True, permissions=["clipboard-read", "clipboard-write"]
    ).new_page()
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith("file:") or trouble.append(request.url)
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))

    def open_report(folder):
        page.goto((folder / "index.html").as_uri())
        return page

    yield open_report
    page.context.close()
    assert not trouble
