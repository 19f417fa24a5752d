import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from handrail.wire import Failure, ToolTask
from handrail_server.workers.hosted import outbound
from handrail_server.workers.hosted.config import NetworkConfig
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.web_tools.service import WebService
from tests.support.provider import Raw
from tests.workers.hosted.conftest import _tls_context


class Site(ThreadingHTTPServer):
    """A local web site. `pages` maps each path to a `Raw`, or to a function of the query and headers that returns
    one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.visits = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # The client disconnects from a response that it won't read.
            super().handle()

    def log_message(self, *_):
        """`Site.visits` is the log."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.visits.append((url.path, query, self.headers))
        page = self.server.pages.get(url.path, Raw("", 404))
        page = page(query, self.headers) if callable(page) else page
        body = json.dumps(page.body) if isinstance(page.body, dict) else page.body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(page.status)
        for name, value in ({"Content-Length": len(body)} | page.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def web_with(monkeypatch):
    """Makes the hosted worker's web tools, as a function that gives the result's text or the Failure."""
    monkeypatch.setattr(outbound, "_tls_context", _tls_context)
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:

        def make(allow_private):
            service = WebService(loader := LazyLoader(NetworkConfig(allow_private=allow_private)))
            stack.callback(lambda: runner.run(loader.aclose()))

            def use(tool, endpoint=None, **arguments):
                task = ToolTask("t-1", tool, arguments, 1, 1, "t", "acme", "", {}, search=endpoint)
                outcome = runner.run(service.serve_tool(task))
                return outcome if isinstance(outcome, Failure) else outcome.result

            return use

        yield make
