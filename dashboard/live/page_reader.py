"""Whether an open page's session is still that of a member of the tenant.

JOINED: A page's live fragments, drawn once for all members of a role unless they depend on who is looking.

JOINED: One look at the database for an open page: is its viewer still who they were, and what does the page show now?
"""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from django.contrib import auth
from django.http import HttpRequest
from django.utils.html import escape

from handrail_server.dashboard.pages.base.responses import Page, render_fragments
from handrail_server.dashboard.pages.base.sanitizing import session_for
from handrail_server.dashboard.pages.base.tenant_view import Address, resolve_address
from handrail_server.dashboard.pages.base.visit import actor_in
from handrail_server.runs import bulk
from handrail_server.tenants.base.errors import Unauthorized
from handrail_server.tenants.models import Role, Tenant, User
from handrail_server.tenants.roles import Actor

_ACCESS_ROWS = """
SELECT * FROM tenants_member
JOIN tenants_user ON tenants_user.id = tenants_member.user_id
JOIN tenants_tenant ON tenants_tenant.id = tenants_member.tenant_id
JOIN django_session ON session_key = %s AND expire_date > %s
WHERE tenants_member.user_id = %s AND tenants_member.tenant_id = %s
"""


class AccessCheck:
    """A request's check costs many times what its rows do. So it is repeated only when one of those differs."""

    def __init__(self, session_key: str, slug: str) -> None:
        self._session_key, self._slug = session_key, slug
        self._actor: Actor | None = None
        self._grounds: Sequence[object] = ()

    def check(self) -> Actor:
        # Read first, so that a change during the check counts as a difference at the next.
        grounds = self._read_grounds(self._actor) if self._actor else ()
        if not (self._actor and grounds and grounds == self._grounds):
            self._actor, self._grounds = self._check_as_a_request(), grounds
        return self._actor

    def _read_grounds(self, actor: Actor) -> Sequence[object]:
        now = bulk.timestamp(time.time_ns() // 1_000_000)
        return bulk.query(_ACCESS_ROWS, self._session_key, now, actor.user_id, actor.tenant.id)

    def _check_as_a_request(self) -> Actor:
        request = HttpRequest()
        request.session = session_for(self._session_key)
        if not isinstance(user := auth.get_user(request), User):
            raise Unauthorized("Sign in again.")
        return actor_in(user, self._slug)


_BLANK_TOKEN = secrets.token_hex(16)
"""Stands where a viewer's CSRF token goes. It is never sent, so no text on a page can hold it."""


@dataclass(frozen=True)
class Rendering:
    page: Page
    fragments: dict[str, str]
    began: float
    """By `time.monotonic`. It shows all that was committed before then."""

    def with_token(self, csrf_token: str) -> "Rendering":
        token = escape(csrf_token)
        filled = {name: html.replace(_BLANK_TOKEN, token) for name, html in self.fragments.items()}
        return replace(self, fragments=filled)


class _NeedsIdentity(BaseException):
    """Not an `Exception`, which a template's `if` would swallow."""


class _AnyMember(Actor):
    """A member who has a role and no identity, so that what is drawn for them holds nobody's."""

    def __getattribute__(self, attribute: str) -> Any:
        if attribute in ("name", "user_id"):
            raise _NeedsIdentity
        return super().__getattribute__(attribute)


def render(address: Address, actor: Actor) -> Rendering:
    began = time.monotonic()
    visit, page = address.open(actor)
    return Rendering(replace(page, context={}), render_fragments(visit, page, _BLANK_TOKEN), began)


def render_for_role(address: Address, tenant: Tenant, role: Role) -> Rendering | None:
    """None if the page asks who is looking."""
    try:
        return render(address, _AnyMember(tenant, role, ""))
    except _NeedsIdentity:
        return None


T = TypeVar("T")

# Few threads, so that open pages can't take the connections and the processor from the writer.
_threads = ThreadPoolExecutor(2, "live-page")


@dataclass(frozen=True)
class Viewer:
    session_key: str
    csrf_token: str
    url: str


@dataclass(frozen=True)
class Snapshot:
    actor: Actor
    admitted_at: float
    drawing: Rendering
    seconds: float
    """Of the node's processor time, with an even part of what was shared."""


class _SharingKey(NamedTuple):
    tenant_id: int
    config_version: int
    role: Role
    url: str


@dataclass
class _SharedRendering:
    """The readers who can be shown one drawing."""

    alike: _SharingKey
    size: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    drawing: Rendering | None = None
    tried_at: float = -math.inf
    seconds: float = 0


_shared_renderings: dict[_SharingKey, _SharedRendering] = {}


class PageReader:
    """It and `read` raise the refusal that a request for the page would get."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._address = resolve_address(viewer.url)
        self._admission = AccessCheck(viewer.session_key, self._address.slug)
        self._audience: _SharedRendering | None = None

    async def read(self, since: float) -> Snapshot:
        """The viewer's access is checked now. The drawing may be any that began after `since`."""
        admitted_at = time.monotonic()
        actor, admitting = await _timed(self._admission.check)
        tenant, role, address = actor.tenant, actor.role, self._address
        audience = self._join(_SharingKey(tenant.id, tenant.config_version, role, self._viewer.url))
        async with audience.turn:
            if audience.tried_at <= since:
                now = time.monotonic()
                audience.drawing, audience.seconds = await _timed(lambda: render_for_role(address, tenant, role))
                audience.tried_at = audience.drawing.began if audience.drawing else now
        drawing, alone = (audience.drawing, 0.0) if audience.drawing else await _timed(lambda: render(address, actor))
        seconds = admitting + audience.seconds / audience.size + alone
        return Snapshot(actor, admitted_at, drawing.with_token(self._viewer.csrf_token), seconds)

    def close(self) -> None:
        if audience := self._audience:
            self._audience = None
            audience.size -= 1
            if not audience.size:
                del _shared_renderings[audience.alike]

    def _join(self, alike: _SharingKey) -> _SharedRendering:
        audience = _shared_renderings.setdefault(alike, _SharedRendering(alike))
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
            bulk.release_connection()

    return await asyncio.get_running_loop().run_in_executor(_threads, on_thread)
