"""The limits on what a connection sends. Daphne stores a whole body or frame before the application sees any of it, so
they have to be applied here."""

import io
from http import HTTPStatus
from typing import Any

from daphne import server as daphne  # First, because importing it chooses Twisted's reactor.
from daphne.http_protocol import WebRequest
from daphne.ws_protocol import WebSocketProtocol
from django.conf import settings
from websockets.frames import Frame, Opcode

from handrail.wire import MIB, to_json
from handrail_server.dashboard.routing import BODY

_DRAIN_REFUSED_BYTES = 64 * MIB
_DRAIN_REFUSED_SECONDS = 20
_UNREAD_BYTES = MIB
_BYTES_AROUND_A_FRAME = 256
_GLANCE = 0.005
_SOCKETS_WITH_KEYS = ("/worker/websocket", "/socket/websocket")
"""Only these take large frames. Anyone can open a page's socket."""


class CappedServer(daphne.Server):  # type: ignore[misc]
    def apply_limits(self) -> None:
        """Once it has made its factories."""
        build = self.http_factory.buildProtocol

        def build_capped(address: Any) -> Any:
            channel = build(address)
            channel.requestFactory = _CappedRequest
            _cap_headers(channel._channel)
            return channel

        self.http_factory.buildProtocol = build_capped
        self.http_factory.log = lambda request: None  # Twisted would write a line for a log that daphne discards.
        self.ws_factory.protocol = _CappedSocket

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        if isinstance(protocol, _CappedRequest):
            # Daphne would now read the body into memory. Twisted has put a large one in a file, where it can wait.
            scope[BODY], protocol.content = protocol.content, io.BytesIO()
        return super().create_application(protocol, scope)

    def kill_all_applications(self) -> None:
        """Daphne's own version trips over connections that have no application."""
        for details in self.connections.values():
            if application := details.get("application_instance"):
                application.cancel()


def _cap_headers(http: Any) -> None:
    """Twisted answers with an empty 400, or with nothing."""
    http.MAX_LENGTH = http.totalHeadersSize = settings.LIMITS.header_bytes
    refuse_as_malformed = http._respondToBadRequestAndDisconnect

    def refuse(status: str) -> None:
        error = f"The URL and the headers are too long ({settings.LIMITS.describe('header_bytes')})."
        _turn_away(http.transport, status, error)

    def refuse_with_cause() -> None:
        if http._receivedHeaderSize > http.totalHeadersSize:
            refuse("431 Request Header Fields Too Large")
        else:
            refuse_as_malformed()

    http.lineLengthExceeded = lambda _: refuse("414 URI Too Long")
    http._respondToBadRequestAndDisconnect = refuse_with_cause


class _CappedRequest(WebRequest):  # type: ignore[misc]
    _size = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # Django reads forms. Twisted would read them too, and answer a broken one with an empty 400.
        super().__init__(*arguments, **options, parsePOSTFormSubmission=False)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._declared = length or 0
        if self._declared > settings.LIMITS.body_bytes + _DRAIN_REFUSED_BYTES:
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        self._size += len(data)
        if max(self._size, self._declared) <= settings.LIMITS.body_bytes:
            super().handleContentChunk(data)
        elif self._size > settings.LIMITS.body_bytes + _DRAIN_REFUSED_BYTES:
            self._refuse()

    def process(self) -> Any:
        # The rest of a refused body is read and dropped, up to a point: most clients read no reply until they are done.
        if self._size > settings.LIMITS.body_bytes:
            return self._refuse()
        if self.requestHeaders.getRawHeaders(b"Upgrade", [b""])[0].lower() == b"websocket":
            self.content.truncate(0)  # A handshake has no body, and daphne would keep one in memory.
        return super().process()

    def _refuse(self) -> None:
        error = f"The body is too large ({settings.LIMITS.describe('body_bytes')})."
        _turn_away(self.channel.transport, "413 Content Too Large", error)


class _CappedSocket(WebSocketProtocol):  # type: ignore[misc]
    _limit = "page_frame_bytes"
    _unread = 0
    _is_paused = False
    message_data: Any

    def onConnect(self, request: Any) -> Any:
        if request.path in _SOCKETS_WITH_KEYS:
            self._limit = "body_bytes"
        self.maxMessagePayloadSize = self.maxFramePayloadSize = 0  # Off: it would also hold for what is sent.
        return super().onConnect(request)

    def onMessageFrameBegin(self, length: int) -> None:
        super().onMessageFrameBegin(length)
        if not self.failedByMe and self.message_data_total_length > getattr(settings.LIMITS, self._limit):
            # So that the sender is told why. Most read nothing until their frame has gone.
            self.failByDrop, self.closeHandshakeTimeout = False, _DRAIN_REFUSED_SECONDS
            reason = f"The frame is too large ({settings.LIMITS.describe(self._limit)})."
            self._fail_connection(self.CLOSE_STATUS_CODE_MESSAGE_TOO_BIG, reason)

    def dataReceived(self, data: bytes) -> None:
        """Without Autobahn's coloured line for its debug log."""
        self._dataReceived(data)

    def onMessageEnd(self) -> None:
        """Without Autobahn's Deferred for listeners, of which there are none."""
        pieces, self.message_data = self.message_data, None
        if not self.failedByMe:
            self.onMessage(b"".join(pieces), self.message_is_binary)

    def onMessage(self, payload: bytes, isBinary: bool) -> None:
        """Daphne queues frames without limit, so a sender that outruns the application has to wait here."""
        is_behind = not self.application_queue.empty()
        self._unread = (self._unread if is_behind else 0) + len(payload) + _BYTES_AROUND_A_FRAME
        super().onMessage(payload, isBinary)
        if is_behind and self._unread > _UNREAD_BYTES and not self._is_paused:
            self._is_paused = True
            self.transport.pauseProducing()
            self._resume_when_read()

    def _resume_when_read(self) -> None:
        if self.application_queue.empty():
            self._is_paused = False
            self.transport.resumeProducing()
        elif self.transport.connected:
            daphne.twisted_loop.call_later(_GLANCE, self._resume_when_read)

    def _sendAutoPing(self) -> None:
        """One at a time. Autobahn can cancel only the latest one's timer, so another would drop a peer that answers."""
        if not self.autoPingPending:
            super()._sendAutoPing()

    def handle_reply(self, message: dict[str, Any]) -> None:
        """Daphne refuses every handshake with 403, which clients take as final."""
        if (status := message.get("status")) and self.state == self.STATE_CONNECTING:
            _turn_away(self.transport, f"{status} {HTTPStatus(status).phrase}", message["reason"], "Retry-After: 1")
            self.server.protocol_disconnected(self)
        elif (text := message.get("text")) and self.state == self.STATE_OPEN:
            # Autobahn colours a line for its debug log at every frame, which costs several times what framing does.
            self.transport.write(Frame(Opcode.TEXT, text.encode()).serialize(mask=False))
        else:
            super().handle_reply(message)


def _turn_away(transport: Any, status: str, error: str, *headers: str) -> None:
    if not transport.disconnecting:
        body = to_json({"error": error})
        head = (f"HTTP/1.1 {status}", "Content-Type: application/json", f"Content-Length: {len(body)}", *headers)
        transport.write("\r\n".join((*head, "Connection: close", "", body)).encode())
        transport.loseConnection()
