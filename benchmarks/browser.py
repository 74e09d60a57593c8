"""Starts the system's Chromium under Playwright, for the viewer's tests and its benchmark."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
VIEWPORT = {"width": 1366, "height": 680}
TIMEOUT_MS = 120_000
VISITS = itertools.count()


@contextmanager
def chromium_tab() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        tab = browser.new_page(viewport=VIEWPORT)
        tab.set_default_timeout(TIMEOUT_MS)
        yield tab
        browser.close()


def open_file(tab: Page, file: Path, address: str = "") -> None:
    """Start loading the file, and return without waiting for all of it."""
    # The query forces a load, which a change of fragment alone would not.
    tab.goto(f"{file.absolute().as_uri()}?{next(VISITS)}{address}", wait_until="commit")


def wait_until(tab: Page, expression: str) -> None:
    # Playwright compiles a bare expression with eval, which the page's security policy forbids.
    tab.wait_for_function(f"() => Boolean({expression})")


def wait_for_reader(tab: Page) -> None:
    wait_until(tab, "document.querySelector('#reader[aria-busy=false]')")
