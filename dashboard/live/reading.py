"""One look at the database for an open page: is its viewer still who they were, and what does the page show now?"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from handrail_server.dashboard.live.admission import Admission
from handrail_server.dashboard.live.drawing import Drawing, draw, draw_for_role
from handrail_server.dashboard.views.routing import address_at
from handrail_server.runs import bulk
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor

T = TypeVar("T")

# Few threads, so that open pages can't take the connections and the processor from the writer.
_threads = ThreadPoolExecutor(2, "live-page")


@dataclass(frozen=True)
class Viewer:
    session_key: str
    csrf_token: str
    url: str


@dataclass(frozen=True)
class Reading:
    actor: Actor
    admitted_at: float
    drawing: Drawing
    seconds: float
    """Of the node's processor time, with an even part of what was shared."""


class _Alike(NamedTuple):
    tenant_id: int
    config_version: int
    role: Role
    url: str


@dataclass
class _Audience:
    """The readers who can be shown one drawing."""

    alike: _Alike
    size: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    drawing: Drawing | None = None
    tried_at: float = -math.inf
    seconds: float = 0


_audiences: dict[_Alike, _Audience] = {}


class Reader:
    """It and `read` raise the refusal that a request for the page would get."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._address = address_at(viewer.url)
        self._admission = Admission(viewer.session_key, self._address.slug)
        self._audience: _Audience | None = None

    async def read(self, since: float) -> Reading:
        """The viewer's access is checked now. The drawing may be any that began after `since`."""
        admitted_at = time.monotonic()
        actor, admitting = await _timed(self._admission.check)
        tenant, role, address = actor.tenant, actor.role, self._address
        audience = self._join(_Alike(tenant.id, tenant.config_version, role, self._viewer.url))
        async with audience.turn:
            if audience.tried_at <= since:
                now = time.monotonic()
                audience.drawing, audience.seconds = await _timed(lambda: draw_for_role(address, tenant, role))
                audience.tried_at = audience.drawing.began if audience.drawing else now
        drawing, alone = (audience.drawing, 0.0) if audience.drawing else await _timed(lambda: draw(address, actor))
        seconds = admitting + audience.seconds / audience.size + alone
        return Reading(actor, admitted_at, drawing.with_token(self._viewer.csrf_token), seconds)

    def close(self) -> None:
        if audience := self._audience:
            self._audience = None
            audience.size -= 1
            if not audience.size:
                del _audiences[audience.alike]

    def _join(self, alike: _Alike) -> _Audience:
        audience = _audiences.setdefault(alike, _Audience(alike))
        audience.size += 1
        self.close()
        self._audience = audience
        return audience


async def _timed(work: Callable[[], T]) -> tuple[T, float]:
    def on_thread() -> tuple[T, float]:
        began = time.thread_time()
        try:
            return work(), time.thread_time() - began
        finally:
            bulk.give_up_connection()

    return await asyncio.get_running_loop().run_in_executor(_threads, on_thread)
