"""The browser for tests. A console error, or a request to another origin than the server's, fails the test.

It is Chromium, unless `HANDRAIL_TEST_BROWSER` is `firefox`.
"""

import asyncio
import contextlib
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need

BROWSER = os.environ.get("HANDRAIL_TEST_BROWSER") or "chromium"
_PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox",)}
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# An emulated GPU and the address bar's own web pages would take more time than the pages under test.
_LEAN = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,RenderDocument,PaintHolding",
]
# Playwright turns off updates and telemetry itself. Without DNS, whatever is left can reach no other host.
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.network.url": "",
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# Headless Firefox reports no mouse, so pages would take it for a phone. 6 means a fine pointer that can hover.
_DESKTOP_FIREFOX = {"ui.primaryPointerCapabilities": 6, "ui.allPointerCapabilities": 6, "ui.prefersReducedMotion": 1}
OUTAGE = r"WebSocket connection to .* failed|establish a connection to the server at ws:|: \[object Event\]$"
"""The console errors that the browser and htmx show while the server is down."""
DESK = {"width": 1440, "height": 900}
PHONE = {"width": 390, "height": 700}


class BrowserProcess:
    """Each test process starts one, because starting a browser and Playwright takes longer than most tests do."""

    def __init__(self):
        assert BROWSER in _PROGRAMS, f"HANDRAIL_TEST_BROWSER is {BROWSER!r}. Set it to chromium or firefox."
        path = next(filter(None, map(shutil.which, _PROGRAMS[BROWSER])), None)
        self._path = need(path, f"Install {BROWSER.title()} for browser tests.")

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            playwright = stack.enter_context(sync_playwright())
            self._browser = self._launch(playwright)
            self._loop, self._stack = asyncio.get_running_loop(), stack.pop_all()
        expect.set_options(timeout=20_000)
        asyncio._set_running_loop(None)
        return self

    def __exit__(self, *_):
        with self.in_use(), self._stack:
            self._browser.close()

    def _launch(self, playwright):
        if BROWSER == "chromium":
            return playwright.chromium.launch(executable_path=self._path, args=_QUIET + _LEAN)
        # This channel drives a stock Firefox over WebDriver BiDi. The default one needs Playwright's patched build.
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=self._path,
            firefox_user_prefs=_QUIET_FIREFOX | _DESKTOP_FIREFOX,
            env={**os.environ, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # Or it ignores `services.settings.server`.
        )

    @contextlib.contextmanager
    def in_use(self):
        """Marks Playwright's event loop as running on this thread, for the length of the block.

        Playwright needs that mark, but Django's ORM and `asyncio.run` refuse to work while it is set. The loop is only
        suspended between Playwright's calls, so the mark can be cleared for tests that need no browser.
        """
        asyncio._set_running_loop(self._loop)
        try:
            yield self._browser
        finally:
            asyncio._set_running_loop(None)


class Browser:
    """The tabs of one test. Once it has opened a tab, the test can't use the ORM on its own thread."""

    def __init__(self, process):
        self._process, self._browser = process, None
        self._stack = contextlib.ExitStack()
        self._faults, self._expected = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
        faults = [fault for fault in self._faults if not any(re.search(known, fault) for known in self._expected)]
        assert not faults, faults

    def expects_error(self, pattern):
        """Allows console errors that match this regular expression."""
        self._expected.append(pattern)

    def page(self, origin, cookies=None, **options):
        """Opens a tab that shares no cookies with the others."""
        if not options.get("java_script_enabled", True):
            skip_in_firefox("can't turn JavaScript off")
        if options.get("has_touch"):
            skip_in_firefox("can't tap")
        self._browser = self._browser or self._stack.enter_context(self._process.in_use())
        # Without reduced motion, a spinner makes Chromium draw sixty frames a second.
        context = self._browser.new_context(base_url=origin, reduced_motion="reduce", **options)
        self._stack.callback(context.close)
        context.add_cookies([{"name": name, "value": value, "url": origin} for name, value in (cookies or {}).items()])
        context.on("request", lambda request: self._note_request(origin, request.url))
        context.on("console", self._note_message)
        context.on("weberror", lambda error: self._faults.append(str(error.error)))
        return context.new_page()

    def _note_message(self, message):
        if message.type == "error":
            self._faults.append(f"{message.page.url}: {message.text}")

    def _note_request(self, origin, url):
        if not url.startswith((f"{origin}/", "data:")):
            self._faults.append(f"a request left for {url}")


def skip_in_firefox(reason):
    """For a test that needs something which Playwright can't do over WebDriver BiDi."""
    if BROWSER == "firefox":
        pytest.skip(f"In Firefox, Playwright {reason}.")


def live(page):
    """Waits until the page's socket has delivered its first update, and returns the page."""
    expect(page.locator("#liveness")).to_have_text("Live")
    return page
