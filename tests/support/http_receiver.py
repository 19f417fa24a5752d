"""An HTTP server that records what it is sent. It stands in for a webhook's receiver or a telemetry collector."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    def __init__(self):
        self.answers = []
        """The next replies, each a status, headers and a body. When there are none left, the status is 200."""
        self.open = threading.Event()
        """Clear this event to hold back replies until it is set again."""
        self.open.set()
        self.requests = queue.SimpleQueue()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, text = receiver.answers.pop(0) if receiver.answers else (200, {}, b"")
                receiver.requests.put(Received(self.path, dict(self.headers), body))
                receiver.open.wait(60)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(text)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A sender that was killed reads no reply.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def next(self):
        """Waits for the next request, and returns it."""
        return self.requests.get(timeout=30)
