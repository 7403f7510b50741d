"""A real browser on the test's own server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from tests.e2e.chromium import MISSING, find_chromium

PATIENCE_MS = 60_000


@contextmanager
def browser_page(server: str, sign_in_link: str) -> Iterator[Page]:
    """An error in its console fails the test. Playwright's event loop rules out the ORM, so store data first."""
    chromium = find_chromium() or (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)
    errors = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(base_url=f"http://{server}")
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        page.on(
            "console",
            lambda message: (
                message.type == "error" and errors.append((message.text, message.location["url"], page.url))
            ),
        )
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(sign_in_link)
        yield page
    assert errors == []
