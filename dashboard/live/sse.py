"""A run as server-sent events. A route checks the request like any other, and the event loop sends the body."""

import asyncio
import contextlib
import logging

from django.db import Error
from django.http import StreamingHttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.live.run_follower import RunFollower
from handrail_server.dashboard.streams.pacing import paced
from handrail_server.runs.models import Run
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.workers.gateway.socket import Receive, Send

logger = logging.getLogger(__name__)

MEDIA_TYPE = "text/event-stream"
_KEEP_ALIVE = ": alive\n\n"


class EventStream(StreamingHttpResponse):
    def __init__(self, key: BearerToken, run: Run, after: int) -> None:
        # The header tells nginx to pass each event on as it comes.
        super().__init__((), content_type=f"{MEDIA_TYPE}; charset=utf-8", headers={"X-Accel-Buffering": "no"})
        self._follower = RunFollower(key, run, after, with_text=True)

    async def send_body(self, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send_events(paced(send)))
        try:
            await receive()  # All that is left to come is the disconnect, which also follows the body's end.
        finally:
            sending.cancel()

    async def _send_events(self, send: Send) -> None:
        """Whatever cuts the stream short, the client's next request is told why, or goes on from its cursor."""
        with contextlib.suppress(ConnectionError):
            try:
                async with contextlib.aclosing(self._follower.follow()) as following:
                    async for news in following:
                        for text in map(_encode, news.items) if news.items else [_KEEP_ALIVE]:
                            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            except (RequestError, ConnectionError):
                pass
            except Error as error:
                logger.warning("The database failed a stream, so it is closed: %s", error)
            except Exception:
                logger.exception("A stream failed")
            await send({"type": "http.response.body"})


def _encode(item: SerializedEvent | TextDelta) -> str:
    if isinstance(item, TextDelta):
        piece = {name: getattr(item, name) for name in ("run_id", "step", "attempt", "offset", "text")}
        return f"event: text_delta\ndata: {_one_line(piece)}\n\n"
    return f"id: {item.sequence}\nevent: {item.event_type}\ndata: {_one_line(item)}\n\n"


def _one_line(value: object) -> str:
    """JSON may hold these three as they are, but many clients split lines at them."""
    return to_json(value).replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
