"""Authenticating a request by its API key.

The key is read from the database for every request and never cached, so a revocation takes effect at once on all nodes.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from copy import copy
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from django.db import connection

from handrail_server.tenants import tenancy
from handrail_server.tenants.base.errors import Forbidden, NotFound, RequestError, Unauthorized
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.keys.api_keys import OWNER_ROLE, REVOKED_MESSAGE
from handrail_server.tenants.models import ApiKey, Role
from handrail_server.tenants.roles import BOUND_KEY_MESSAGE, Actor, Owner

T = TypeVar("T")

_PREVIOUS_READ_SECONDS = 0.05
"""How long a read waits for the previous one to end. That read's connection may have stopped responding."""
_SHARED_READ_SECONDS = 0.5
"""How long a thread waits for a shared read before it reads by itself. The reader may be waiting for a connection."""
_KEY_ROWS = """
SELECT * FROM tenants_apikey LEFT JOIN tenants_tenant ON tenants_tenant.id = tenant_id WHERE digest = %s
"""


class CoalescedReads(Generic[T]):
    """Wraps a function that reads by key. Threads that call while a read is running share the next read.

    They don't share the running read, because it began before they asked and may be out of date. No result is cached.
    """

    def __init__(self, read: Callable[[str], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._next: dict[str, Future[T]] = {}
        self._running: dict[str, Future[T]] = {}

    def __call__(self, key: str) -> T:
        own: Future[T] = Future()
        with self._lock:
            shared, previous = self._next.setdefault(key, own), self._running.get(key)
        if shared is own:
            if previous:
                wait([previous], _PREVIOUS_READ_SECONDS)
            self._run(key, own)
        elif wait([shared], _SHARED_READ_SECONDS).not_done:
            return self._read(key)
        return shared.result()

    def _run(self, key: str, read: Future[T]) -> None:
        with self._lock:
            self._running[key] = self._next.pop(key)
        try:
            read.set_result(self._read(key))
        except BaseException as error:
            read.set_exception(error)
        with self._lock:
            if self._running.get(key) is read:
                del self._running[key]


TENANT_HEADER = "Handrail-Tenant"
"""The header in which an installation key names the tenant that it acts in."""


class BearerToken(NamedTuple):
    """The API key that came with a request. Its `repr` hides the secret."""

    secret: str
    tenant: str = ""
    """The slug from TENANT_HEADER, if the request had one."""

    def __repr__(self) -> str:
        return f"BearerToken({self.tenant})"


def authenticate(bearer: BearerToken, *, or_shared_worker: bool = False, or_bound: bool = False) -> Actor:
    """The actor that the key stands for.

    A shared worker key is refused unless `or_shared_worker` is set, and a key that is bound to an agent unless
    `or_bound` is. Whoever sets `or_bound` must keep the request to `Actor.agent_id`.
    """
    key = get_active_key(bearer.secret)
    if key.agent_id is not None and not or_bound:
        raise Forbidden(BOUND_KEY_MESSAGE)
    if key.tenant:
        if bearer.tenant not in ("", key.tenant.slug):
            raise Forbidden(
                f"This key belongs to '{key.tenant.slug}'. Only an owner key can name another in {TENANT_HEADER}."
            )
        if key.tenant.suspended_at:
            raise Forbidden(f"The tenant '{key.tenant.slug}' is suspended. Its keys work again once it is resumed.")
        name = key.actor_name
        return Actor(key.tenant, Role(key.role), name, key_id=key.id, stands_for=(key.person,), agent_id=key.agent_id)
    if key.role != OWNER_ROLE and not or_shared_worker:
        raise Forbidden("A shared worker's key only connects a worker, and delivers the results of deferred calls.")
    if not bearer.tenant:
        raise RequestError(f"This key belongs to the installation, so name the tenant: `{TENANT_HEADER}: SLUG`.")
    if (tenant := tenancy.find_tenant(bearer.tenant)) is None or tenant.is_being_deleted:
        raise NotFound(f"There is no tenant {bearer.tenant[:100]!r}.")
    role = Role.ADMIN if key.role == OWNER_ROLE else Role.WORKER
    return Actor(tenant, role, key.actor_name, key_id=key.id, acts_for_installation=True, stands_for=(key.person,))


def authenticate_owner(secret: str) -> Owner:
    if (key := get_active_key(secret)).role != OWNER_ROLE:
        raise Forbidden("Only the installation's owner can do this. `handrail key create --role owner` makes a key.")
    return Owner(key.actor_name, key_id=key.id)


def get_active_key(secret: str) -> ApiKey:
    """The key with this secret, with its tenant loaded. Raises Unauthorized if it is unknown or revoked."""
    if (key := _read_key(digest(secret))) is None:
        raise Unauthorized("That API key is unknown. Create one with `handrail key create`.")
    if key.revoked_at:
        raise Unauthorized(REVOKED_MESSAGE)
    return key


def _read_key(digest: str) -> ApiKey | None:
    if connection.in_atomic_block:  # A transaction must read on its own connection, to see its own writes.
        return _load_key(digest)
    if key := copy(_query_key_coalesced(digest)):  # Other requests may have been given the same objects.
        key.tenant = copy(key.tenant)
    return key


def _load_key(digest: str) -> ApiKey | None:
    return ApiKey.objects.select_related("tenant").filter(digest=digest).first()


def _query_key(digest: str) -> ApiKey | None:
    """Reads the rows every time, but has the ORM load them only if they have changed. That costs five times as much."""
    with connection.cursor() as cursor:
        cursor.execute(_KEY_ROWS, [digest])
        rows = cursor.fetchone()
    return _load_key_as_of(digest, rows) if rows else None


@lru_cache(maxsize=4096)
def _load_key_as_of(digest: str, rows: tuple[object, ...]) -> ApiKey | None:
    return _load_key(digest)


_query_key_coalesced = CoalescedReads(_query_key)
"""Without coalescing, a burst of requests with one key could take every pooled connection to read the same row."""
