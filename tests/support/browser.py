"""Chromium, watched for console errors and for requests that leave the server's origin."""

import contextlib
import re
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OUTAGE = r"WebSocket connection to .* failed|^\[object Event\]$"
"""What the console shows while the server is down: Chromium's own line, and htmx's."""


class Browser:
    """It starts with its first page. Playwright then runs an event loop on this thread, which rules out the ORM."""

    def __init__(self):
        self._path = need(next(filter(None, map(shutil.which, _NAMES)), None), "Install Chromium for browser tests.")
        self._stack = contextlib.ExitStack()
        self._chromium = None
        self._faults, self._expected = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
        faults = [fault for fault in self._faults if not any(re.search(known, fault) for known in self._expected)]
        assert not faults, faults

    def expects_error(self, pattern):
        self._expected.append(pattern)

    def page(self, origin, cookies=None, **options):
        """A tab with cookies of its own."""
        if not self._chromium:
            playwright = self._stack.enter_context(sync_playwright())
            self._chromium = playwright.chromium.launch(executable_path=self._path, args=_QUIET)
            self._stack.callback(self._chromium.close)
            expect.set_options(timeout=20_000)
        context = self._chromium.new_context(base_url=origin, **options)
        context.add_cookies([{"name": name, "value": value, "url": origin} for name, value in (cookies or {}).items()])
        context.on("request", lambda request: self._note_request(origin, request.url))
        context.on("console", lambda message: self._faults.append(message.text) if message.type == "error" else None)
        context.on("weberror", lambda error: self._faults.append(str(error.error)))
        return context.new_page()

    def _note_request(self, origin, url):
        if not url.startswith((f"{origin}/", "data:")):
            self._faults.append(f"a request left for {url}")


def live(page):
    """The page, once its socket has delivered."""
    expect(page.locator("#liveness")).to_have_text("Live")
    return page
