import os
from collections.abc import Iterator

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from tests.e2e.chromium import MISSING, find_chromium
from tests.workers.harness import Up

PATIENCE_MS = 180_000


@pytest.fixture
def up(tmp_path, server_programs) -> Iterator[Up]:
    with Up(tmp_path / "home") as running:
        yield running


@pytest.fixture
def page(up: Up) -> Iterator[Page]:
    """A page on which an error in the console, or a request to another host, fails the test.

    It closes before the server does, or its polling would log errors.
    """
    chromium = find_chromium()
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)
    faults = []
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: "://127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    assert not faults
