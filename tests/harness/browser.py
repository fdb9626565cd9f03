"""The system's Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, expect, sync_playwright


@contextmanager
def page() -> Iterator[Page]:
    """Fails if the page has thrown an error."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
        tab = browser.new_page(
            viewport={"width": 1200, "height": 700}, permissions=["clipboard-read", "clipboard-write"]
        )
        errors: list[object] = []
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        assert errors == [], errors
