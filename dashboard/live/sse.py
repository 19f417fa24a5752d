"""A run as server-sent events. The route checks the request like any other, and returns an `EventStream`."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from django.db import Error
from django.http import StreamingHttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.live.run_follower import RunFollower, version_for
from handrail_server.runs.queries.access import RunHead
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.pubsub import TextDelta
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.keys.open_streams import StreamSlot
from handrail_server.tenants.roles import Actor

logger = logging.getLogger(__name__)

MEDIA_TYPE = "text/event-stream"
CONTENT_TYPE = f"{MEDIA_TYPE}; charset=utf-8"
KEEP_ALIVE = ": alive\n\n"


class Restriction(NamedTuple):
    """How a token's stream differs from a key's."""

    authenticate: Callable[[BearerToken], Actor]
    present: Callable[[SerializedEvent], SerializedEvent | None]
    """Returns the event as the reader may see it, or None to leave it out."""
    ends_at: float
    """By `time.monotonic`. Nothing is sent after it."""
    slot: StreamSlot | None = None
    """It is released when the stream ends."""


class ServerSentEvents(StreamingHttpResponse):
    """The headers of any stream of events. A subclass gives its body in `__aiter__`."""

    def __init__(self) -> None:
        # The header tells nginx to pass on each event as it comes.
        super().__init__(content_type=CONTENT_TYPE, headers={"X-Accel-Buffering": "no"})


class EventStream(ServerSentEvents):
    def __init__(
        self, key: BearerToken, actor: Actor, run: RunHead, after: int, restriction: Restriction | None = None
    ) -> None:
        super().__init__()
        self._restriction, authenticate = restriction, restriction.authenticate if restriction else None
        self._follower = RunFollower(
            key, run, after, with_text=True, config_version=version_for(actor), authenticate=authenticate
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yields the body. Django closes this generator when the client leaves, but not one passed as the content.

        Any failure just ends the stream. The client reconnects, and then either continues or is told the cause.
        """
        try:
            async with contextlib.aclosing(self._follower.follow()) as updates:
                async for update in updates:
                    items = update.items
                    if only := self._restriction:
                        if time.monotonic() >= only.ends_at:
                            return
                        shown = (item if isinstance(item, TextDelta) else only.present(item) for item in items)
                        items = [item for item in shown if item]
                    yield ("".join(map(_encode, items)) or KEEP_ALIVE).encode()
        except RequestError:
            pass
        except Error as error:
            logger.warning("The database failed a stream, so it is closed: %s", error)
        except Exception:
            logger.exception("A stream failed")
        finally:
            if self._restriction and self._restriction.slot:
                self._restriction.slot.release()


def _encode(item: SerializedEvent | TextDelta) -> str:
    if isinstance(item, TextDelta):
        delta = {name: getattr(item, name) for name in ("run_id", "step", "attempt", "offset", "text")}
        return f"event: text_delta\ndata: {_one_line(delta)}\n\n"
    return f"id: {item.sequence}\nevent: {item.event_type}\ndata: {_one_line(item)}\n\n"


def _one_line(value: object) -> str:
    return escape_line_breaks(to_json(value))


def escape_line_breaks(json: str) -> str:
    """Escapes three characters that JSON allows, but that many clients take for line breaks."""
    return json.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
