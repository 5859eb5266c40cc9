"""Opens the status page in the distribution's Chromium, and reads what it shows."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from server import START_SECONDS

# Where each worker is drawn, and the lines of its tile.
READ_DRAWING = """tiles => tiles.map(tile => ({
    id: Number(tile.dataset.worker),
    place: tile.closest(".replica, .shelf").querySelector("h3").textContent,
    group: tile.closest(".group")?.querySelector("h4")?.textContent ?? null,
    lines: [...tile.querySelectorAll("b, .state, .host, .share")].map(part => part.textContent),
    bars: [...tile.querySelectorAll("rect")].map(bar => [
        bar.x.baseVal.value, bar.width.baseVal.value, bar.ownerSVGElement.viewBox.baseVal.width]),
}))"""


@contextmanager
def chromium():
    path = shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium")
    expect.set_options(timeout=START_SECONDS * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser


class Tab:
    """A page that remembers its requests, and whatever its scripts or its policy complained of."""

    def __init__(self, browser, url, **options):
        self.url, self.requests, self.complaints = url, [], []
        self.page = browser.new_page(**options)
        self.page.set_default_timeout(START_SECONDS * 1000)
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.complaints.append(error.message))
        self.page.on("console", self._on_console)

    def _on_console(self, message):
        # A refused or broken request is for the page to show.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.complaints.append(message.text)

    def __call__(self, selector):
        return self.page.locator(selector)

    def type(self, text):
        """Into whatever has the focus, with Enter after it."""
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def ask(self, message):
        """Returns the answer, which may still be under way."""
        answers = self(".answer")
        earlier = answers.count()
        self("#message").fill(message)
        self("#message").press("Enter")
        return answers.nth(earlier)

    def drawing(self):
        tiles = self("#cluster .worker").evaluate_all(READ_DRAWING)
        return sorted(tiles, key=lambda tile: tile["id"])

    def scrolls_sideways(self):
        return self("html").evaluate("page => page.scrollWidth > page.clientWidth")
