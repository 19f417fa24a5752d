"""The limits on what a connection may send or leave unread.

Daphne stores a whole body or frame before the application sees any of it, and buffers output without limit. So these
limits can't be applied in ASGI. This is the only module that relies on private parts of daphne, Twisted and Autobahn.
pyproject.toml bounds their versions, and tests/serving/limits checks each limit on a real server.
"""

import asyncio
import contextvars
import io
import logging
import re
import socket
import time
from functools import partial
from http import HTTPStatus
from typing import IO, Any

from daphne import server as daphne  # This import comes first, because it chooses Twisted's reactor.
from daphne.http_protocol import WebRequest
from daphne.ws_protocol import WebSocketProtocol
from django.conf import settings
from twisted.internet import reactor

from handrail.wire import MIB
from handrail_server.dashboard.protocols import mounts
from handrail_server.dashboard.server.asgi import BODY_BYTES, Application, Message, Receive, Scope, Send, starts_stream
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.keys.origins import early_cors_headers

logger = logging.getLogger(__name__)

EVENT_LOOP: asyncio.AbstractEventLoop = daphne.twisted_loop

STALLED_SECONDS = 60.0
"""How long the reader of a stream has to empty a full buffer, before its connection is cut."""

_DRAIN_REFUSED_BYTES = 64 * MIB
_DRAIN_REFUSED_SECONDS = 20
"""Most clients read no reply until they have sent everything. So refused input is read and dropped, up to a point."""
_MAX_UNREAD_BYTES = MIB
"""How many bytes of frames may wait for a consumer, before the socket stops reading."""
_FRAME_OVERHEAD_BYTES = 256
_CHECK_QUEUE_SECONDS = 0.005
_CHECK_BUFFER_SECONDS = 0.02

_FORM_OVERHEAD_BYTES = 64 * 1024
"""Room for the multipart form around a file of the largest size."""
_MESSAGE_FORMS = re.compile(rb"/t/[^/]+/(runs/(new|\d+|\d+/steer)|conversations/\d+|agents/\d+/chat)")
"""Without JavaScript, these pages post a message together with one file."""

_WORKER_SOCKET = "/worker/websocket"
_SOCKETS_WITH_KEYS = (_WORKER_SOCKET, "/socket/websocket")
"""Only these sockets take large frames, because anyone can open a page's socket."""

_TRANSPORT, _BODY = "handrail.transport", "handrail.body"


class LimitedServer(daphne.Server):  # type: ignore[misc]
    """Daphne, with the limits of this module."""

    def __init__(self, application: Application, listener: socket.socket, **options: Any) -> None:
        """It serves on `listener`, which is already open. Daphne requires an endpoint, so it is given a dummy."""
        super().__init__(partial(_serve, application), endpoints=["none"], ready_callable=self._listen, **options)
        self.endpoints: list[str] = []
        self._listener = listener

    def _listen(self) -> None:
        """Applies the limits, and then takes connections. Daphne calls this after it has made its factories."""
        build = self.http_factory.buildProtocol

        def build_limited(address: Any) -> Any:
            channel = build(address)
            channel.requestFactory = _LimitedRequest
            _limit_headers(channel._channel)
            return channel

        self.http_factory.buildProtocol = build_limited
        self.http_factory.log = lambda request: None  # Twisted would format an access log that nothing reads.
        self.ws_factory.protocol = _LimitedSocket
        with self._listener:
            reactor.adoptStreamPort(self._listener.fileno(), self._listener.family, self.http_factory)

    def create_application(self, protocol: Any, scope: Scope) -> Any:
        scope["root_path"] = ""  # Daphne would take it from a header that any client can send.
        scope[_TRANSPORT] = protocol.transport
        if isinstance(protocol, _LimitedRequest):
            # Daphne would now read the body into memory. Twisted has put a large one in a file, where it can wait.
            scope[_BODY], scope[BODY_BYTES], protocol.content = protocol.content, protocol.body_bytes, io.BytesIO()
        # Without a new context, a request would inherit the variables of the one before it on the same connection.
        return contextvars.Context().run(super().create_application, protocol, scope)

    def kill_all_applications(self) -> None:
        """Daphne's own version fails on a connection that was refused before it had an application."""
        for details in self.connections.values():
            if application := details.get("application_instance"):
                application.cancel()


async def _serve(application: Application, scope: Scope, receive: Receive, send: Send) -> None:
    transport = scope.pop(_TRANSPORT)
    if scope["type"] == "http":
        with scope.pop(_BODY) as body:
            await _serve_request(application, scope, _reading_from(body, receive), send, transport)
    else:
        # A worker is sent no more tasks than it asked for, and may be slow to read them.
        await application(scope, receive, send if scope["path"] == _WORKER_SOCKET else _paced(send, transport))


async def _serve_request(application: Application, scope: Scope, receive: Receive, send: Send, transport: Any) -> None:
    send_body, has_begun = send, False

    async def send_paced_if_stream(message: Message) -> None:
        nonlocal send_body, has_begun
        await send_body(message)
        if not has_begun:
            has_begun = True
            if starts_stream(message):
                send_body = _paced(send, transport)

    try:
        await application(scope, receive, send_paced_if_stream)
    except Exception:
        if not has_begun:
            raise
        logger.exception("The response to %s %r failed", scope["method"], scope["path"])
        transport.abortConnection()  # If the response ended normally, half a file would pass for a whole one.


def _reading_from(body: IO[bytes], receive: Receive) -> Receive:
    """Returns a `receive` that reads the request's body from its file only when the application asks for it."""

    async def receive_body() -> Message:
        if body.closed:
            return await receive()
        if len(chunk := body.read(MIB)) == MIB:
            return {"type": "http.request", "body": chunk, "more_body": True}
        body.close()
        return {**await receive(), "body": chunk}  # Daphne's own message for the body, which is empty.

    return receive_body


def _paced(send: Send, transport: Any) -> Send:
    """Returns a `send` that waits until the output buffer has room, and cuts off a reader that has stalled."""

    async def send_when_free(message: Message) -> None:
        deadline = time.monotonic() + STALLED_SECONDS
        while transport.producerPaused and transport.connected:
            if time.monotonic() >= deadline:
                transport.abortConnection()  # A normal close would wait behind what is buffered.
            await asyncio.sleep(_CHECK_BUFFER_SECONDS)
        await send(message)

    return send_when_free


def _limit_headers(http: Any) -> None:
    """Sets the limit on the URL and headers, with an error that names it. Twisted gives an empty 400, or no reply."""
    http.MAX_LENGTH = http.totalHeadersSize = settings.LIMITS.header_bytes
    refuse_as_malformed = http._respondToBadRequestAndDisconnect

    def refuse(status: str) -> None:
        error = f"The URL and the headers are too long ({settings.LIMITS.describe('header_bytes')})."
        _refuse(http.transport, status, error, path=getattr(http, "_path", b""))

    def refuse_with_cause() -> None:
        if http._receivedHeaderSize > http.totalHeadersSize:
            refuse("431 Request Header Fields Too Large")
        else:
            refuse_as_malformed()

    http.lineLengthExceeded = lambda _: refuse("414 URI Too Long")
    http._respondToBadRequestAndDisconnect = refuse_with_cause


class _LimitedRequest(WebRequest):  # type: ignore[misc]
    """Refuses a body that is over the limit, without storing it."""

    body_bytes = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # Django parses forms. Twisted would parse them too, and answer a broken one with an empty 400.
        super().__init__(*arguments, **options, parsePOSTFormSubmission=False)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._declared_bytes = length or 0
        # Django streams a multipart form's files to disk. Any other body is parsed in memory.
        is_form = (self.getHeader(b"Content-Type") or b"").lower().startswith(b"multipart/form-data")
        self._target = self.channel._path  # The channel drops it once the body has arrived.
        path, limits = self._target.partition(b"?")[0], settings.LIMITS
        self._is_upload = is_form and bool(path.endswith(b"/files") or _MESSAGE_FORMS.fullmatch(path))
        beside_file = _FORM_OVERHEAD_BYTES if path.endswith(b"/files") else limits.body_bytes
        self._max_bytes = limits.file_bytes + beside_file if self._is_upload else limits.body_bytes
        if self._declared_bytes > self._max_bytes + _DRAIN_REFUSED_BYTES:
            self._refuse_body()

    def handleContentChunk(self, data: bytes) -> None:
        self.body_bytes += len(data)
        if max(self.body_bytes, self._declared_bytes) <= self._max_bytes:
            super().handleContentChunk(data)
        elif self.body_bytes > self._max_bytes + _DRAIN_REFUSED_BYTES:
            self._refuse_body()

    def process(self) -> Any:
        if self.body_bytes > self._max_bytes:
            return self._refuse_body()
        if self.requestHeaders.getRawHeaders(b"Upgrade", [b""])[0].lower() == b"websocket":
            self.content.truncate(0)  # A handshake has no use for a body, and daphne would keep it in memory.
        return super().process()

    def _refuse_body(self) -> None:
        error = f"The body is too large ({settings.LIMITS.describe('body_bytes')})."
        if self._is_upload:
            error = f"The file is too large: {settings.LIMITS.describe_file()}."
        cors = early_cors_headers(self.requestHeaders.getRawHeaders(b"Authorization", [b""])[0])
        headers = (f"{name}: {value}" for name, value in cors.items())
        _refuse(self.channel.transport, "413 Content Too Large", error, *headers, path=self._target)


class _LimitedSocket(WebSocketProtocol):  # type: ignore[misc]
    """Limits the size of an incoming frame, and how many may wait for the consumer."""

    _limit = "page_frame_bytes"
    _unread_bytes = 0
    _is_paused = False

    def onConnect(self, request: Any) -> Any:
        if request.path in _SOCKETS_WITH_KEYS:
            self._limit = "body_bytes"
        self.maxMessagePayloadSize = self.maxFramePayloadSize = 0  # Autobahn would apply these to what we send, too.
        return super().onConnect(request)

    def onMessageFrameBegin(self, length: int) -> None:
        super().onMessageFrameBegin(length)
        if not self.failedByMe and self.message_data_total_length > getattr(settings.LIMITS, self._limit):
            # Close with a handshake instead of dropping the connection, so that the sender learns the reason.
            self.failByDrop, self.closeHandshakeTimeout = False, _DRAIN_REFUSED_SECONDS
            reason = f"The frame is too large ({settings.LIMITS.describe(self._limit)})."
            self._fail_connection(self.CLOSE_STATUS_CODE_MESSAGE_TOO_BIG, reason)

    def onMessage(self, payload: bytes, isBinary: bool) -> None:
        """Stops reading while the consumer is behind. Daphne would queue frames without limit."""
        is_behind = not self.application_queue.empty()
        self._unread_bytes = (self._unread_bytes if is_behind else 0) + len(payload) + _FRAME_OVERHEAD_BYTES
        super().onMessage(payload, isBinary)
        if is_behind and self._unread_bytes > _MAX_UNREAD_BYTES and not self._is_paused:
            self._is_paused = True
            self.transport.pauseProducing()
            self._resume_when_read()

    def _resume_when_read(self) -> None:
        if self.application_queue.empty():
            self._is_paused = False
            self.transport.resumeProducing()
        elif self.transport.connected:
            EVENT_LOOP.call_later(_CHECK_QUEUE_SECONDS, self._resume_when_read)

    def _sendAutoPing(self) -> None:
        """Sends one ping at a time. Autobahn cancels only the latest timeout, and would drop a peer that answered."""
        if not self.autoPingPending:
            super()._sendAutoPing()

    def handle_reply(self, message: Message) -> None:
        """Lets a consumer refuse a handshake with 429 or 503. Daphne always sends 403, which clients take as final."""
        if self.state == self.STATE_CONNECTING and (status := message.get("status")):
            _refuse(self.transport, f"{status} {HTTPStatus(status).phrase}", message["reason"], "Retry-After: 1")
            self.server.protocol_disconnected(self)
        elif self.state in (self.STATE_CONNECTING, self.STATE_OPEN):  # Autobahn raises at a frame for a closing socket.
            super().handle_reply(message)


def _refuse(transport: Any, status: str, error: str, *headers: str, path: bytes = b"") -> None:
    """Writes a JSON error straight to the connection, and closes it."""
    if not transport.disconnecting:
        refusal = RequestError(error)
        refusal.status = int(status[:3])
        body = mounts.error_response(path.decode("latin-1").partition("?")[0], refusal).content.decode()
        head = (f"HTTP/1.1 {status}", "Content-Type: application/json", f"Content-Length: {len(body)}", *headers)
        transport.write("\r\n".join((*head, "Connection: close", "", body)).encode())
        transport.loseConnection()
