"""Reads an open page again: checks that its viewer still has access, and renders its live fragments.

Members who have the same role and the same address open share one rendering, unless the page depends on who is looking.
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
from handrail_server.runs.background import run_in_thread
from handrail_server.tenants.base.errors import Unauthorized
from handrail_server.tenants.models import Role, Tenant, User
from handrail_server.tenants.roles import Actor

T = TypeVar("T")

_threads = ThreadPoolExecutor(2, "live-page")
"""There are only two, so that open pages can't take database connections and processor time from the writer."""

_TOKEN_PLACEHOLDER = secrets.token_hex(16)
"""Stands for the viewer's CSRF token in a rendering. It is never sent, so no text on a page can contain it."""


@dataclass(frozen=True)
class Viewer:
    session_key: str
    csrf_token: str
    url: str


@dataclass(frozen=True)
class Rendering:
    page: Page
    fragments: dict[str, str]
    """HTML, by the name of its template."""
    began: float
    """When the rendering began, by `time.monotonic`. It shows everything that was committed before then."""

    def with_token(self, csrf_token: str) -> "Rendering":
        token = escape(csrf_token)
        filled = {name: html.replace(_TOKEN_PLACEHOLDER, token) for name, html in self.fragments.items()}
        return replace(self, fragments=filled)


@dataclass(frozen=True)
class Snapshot:
    """What one viewer may see now."""

    actor: Actor
    checked_at: float
    """When the viewer's access was checked, by `time.monotonic`."""
    rendering: Rendering
    cpu_seconds: float
    """The processor time that this took. The cost of a shared rendering is divided among its viewers."""


class _SharingKey(NamedTuple):
    tenant_id: int
    config_version: int
    role: Role
    url: str


@dataclass
class _SharedRendering:
    key: _SharingKey
    viewers: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    rendering: Rendering | None = None
    """`None` if the page depends on who is looking."""
    tried_at: float = -math.inf
    cpu_seconds: float = 0


_shared_renderings: dict[_SharingKey, _SharedRendering] = {}


class PageReader:
    """Reads one viewer's page. The constructor and `read` raise the error that a request for the page would get."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._address = resolve_address(viewer.url)
        self._access = _AccessCheck(viewer.session_key, self._address.slug)
        self._shared: _SharedRendering | None = None

    async def read(self, since: float) -> Snapshot:
        """Checks the viewer's access now. The rendering may be any that began after `since`."""
        checked_at = time.monotonic()
        actor, cpu_seconds = await _timed(self._access.check)
        tenant, role, address = actor.tenant, actor.role, self._address
        shared = self._share(_SharingKey(tenant.id, tenant.config_version, role, self._viewer.url))
        async with shared.lock:
            if shared.tried_at <= since:
                now = time.monotonic()
                shared.rendering, shared.cpu_seconds = await _timed(lambda: render_for_role(address, tenant, role))
                shared.tried_at = shared.rendering.began if shared.rendering else now
        cpu_seconds += shared.cpu_seconds / shared.viewers
        if not (rendering := shared.rendering):
            rendering, own_seconds = await _timed(lambda: render(address, actor))
            cpu_seconds += own_seconds
        return Snapshot(actor, checked_at, rendering.with_token(self._viewer.csrf_token), cpu_seconds)

    def close(self) -> None:
        if shared := self._shared:
            self._shared = None
            shared.viewers -= 1
            if not shared.viewers:
                del _shared_renderings[shared.key]

    def _share(self, key: _SharingKey) -> _SharedRendering:
        shared = _shared_renderings.setdefault(key, _SharedRendering(key))
        shared.viewers += 1
        self.close()
        self._shared = shared
        return shared


async def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """Runs `work` on a reader thread. Returns its result and the processor time that it took."""

    def on_thread() -> tuple[T, float]:
        began = time.thread_time()
        return work(), time.thread_time() - began

    return await run_in_thread(on_thread, _threads)


def render(address: Address, actor: Actor) -> Rendering:
    began = time.monotonic()
    visit, page = address.open(actor)
    return Rendering(replace(page, context={}), render_fragments(visit, page, _TOKEN_PLACEHOLDER), began)


def render_for_role(address: Address, tenant: Tenant, role: Role) -> Rendering | None:
    """Renders the page for any member who has the role. Returns `None` if the page asks who is looking."""
    try:
        return render(address, _AnyMember(tenant, role, ""))
    except _NeedsIdentity:
        return None


class _NeedsIdentity(BaseException):
    """This is not an `Exception`, because a template's `if` would swallow that."""


class _AnyMember(Actor):
    """A member whose name and id can't be read, so a shared rendering can never contain someone's personal data."""

    def __getattribute__(self, attribute: str) -> Any:
        if attribute in ("name", "user_id"):
            raise _NeedsIdentity
        return super().__getattribute__(attribute)


_ACCESS_ROWS = """
SELECT * FROM tenants_member
JOIN tenants_user ON tenants_user.id = tenants_member.user_id
JOIN tenants_tenant ON tenants_tenant.id = tenants_member.tenant_id
JOIN django_session ON session_key = %s AND expire_date > %s
WHERE tenants_member.user_id = %s AND tenants_member.tenant_id = %s
"""


class _AccessCheck:
    """Checks that a session still belongs to a member of the tenant.

    The full check costs many times more than reading the rows that it depends on. So it is repeated only when one of
    those rows has changed.
    """

    def __init__(self, session_key: str, slug: str) -> None:
        self._session_key, self._slug = session_key, slug
        self._actor: Actor | None = None
        self._rows: Sequence[object] = ()

    def check(self) -> Actor:
        # The rows are read first, so that a change during the full check is noticed the next time.
        rows = self._read_rows(self._actor) if self._actor else ()
        if not (self._actor and rows and rows == self._rows):
            self._actor, self._rows = self._check_fully(), rows
        return self._actor

    def _read_rows(self, actor: Actor) -> Sequence[object]:
        now = bulk.timestamp(time.time_ns() // 1_000_000)
        return bulk.query(_ACCESS_ROWS, self._session_key, now, actor.user_id, actor.tenant.id)

    def _check_fully(self) -> Actor:
        request = HttpRequest()
        request.session = session_for(self._session_key)
        if not isinstance(user := auth.get_user(request), User):
            raise Unauthorized("Sign in again.")
        return actor_in(user, self._slug)
