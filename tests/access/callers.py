"""Someone who calls the real server: with a key, with a session, or with neither."""

import contextlib
import http.client
import json
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.core.files.base import ContentFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.access.things import Upload

_CSRF_TOKEN = "a" * 32


class Reply(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


@dataclass(frozen=True)
class Caller:
    """It ignores the cookies that it is sent, so one request has no effect on the next."""

    url: str
    key: str = ""
    session: str = ""
    name: str = ""
    """The caller's name in the audit log."""
    tenant: str = ""
    """The value of the header `Handrail-Tenant`."""

    def send(self, method, address, body=None, headers=None, csrf=True):
        headers = self._credentials() | (headers or {})
        if address.startswith("/api/") and isinstance(body, dict) and isinstance(body.get("file"), Upload):
            content = encode_multipart(BOUNDARY, {"file": _part(body["file"])})
            headers["Content-Type"] = MULTIPART_CONTENT
        elif address.startswith(("/api/", "/ag-ui/", "/mcp", "/openai/")):
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        elif method == "POST":
            form = {key: _part(value) for key, value in (body or {}).items()}
            content = encode_multipart(BOUNDARY, form | ({"csrfmiddlewaretoken": _CSRF_TOKEN} if csrf else {}))
            headers["Content-Type"] = MULTIPART_CONTENT
        else:
            content = None
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=40)) as connection:
            connection.request(method, address, content, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(), response.headers)

    def tries(self, route, things, **options):
        """Sends a route's request, filled in from `things`."""
        headers = {"HX-Request": "true"} if route.htmx else None
        return self.send(route.method, *route.filled(things), headers, **options)

    def opens(self, address, join=None, origin=None):
        """Opens a WebSocket. Returns `ok` if it was served, and otherwise how it was refused."""
        url = (
            self.url.replace("http", "ws", 1)
            + address
            + (f"?token={self.key}&tenant={self.tenant}&vsn=2.0.0" if join else "")
        )
        try:
            with connect(url, origin=origin or self.url, additional_headers=self._credentials(), proxy=None) as socket:
                if not join:
                    socket.recv(30)
                    return "ok"
                ((topic, payload),) = join.items()
                socket.send(json.dumps(["1", "1", topic, "phx_join", payload]))
                *_, event, reply = json.loads(socket.recv(30))
                assert event == "phx_reply"
                return reply["response"].get("reason", reply["status"])
        except InvalidStatus as refused:
            return f"HTTP {refused.response.status_code}"
        except ConnectionClosed as closed:
            return f"closed {closed.rcvd.code}"

    def _credentials(self):
        cookie = f"{settings.CSRF_COOKIE_NAME}={_CSRF_TOKEN}"
        cookie += f"; {settings.SESSION_COOKIE_NAME}={self.session}" if self.session else ""
        named = {"Handrail-Tenant": self.tenant} if self.tenant else {}
        return {"Cookie": cookie} | named | ({"Authorization": f"Bearer {self.key}"} if self.key else {})


def _part(value):
    return ContentFile(value.text, value.name) if isinstance(value, Upload) else value
