"""Works out whose request it is before any view runs, so that it counts against the right share of the threads.

This grants nothing. The view still checks the key, the hook's token or the session.
"""

from collections.abc import Callable
from functools import partial

from django.db import close_old_connections
from django.db.models import Value
from django.db.models.functions import Coalesce

from handrail_server.dashboard.server.request_threads import ViewThreads
from handrail_server.integrations.triggers.hooks import TOKEN_PREFIX
from handrail_server.integrations.triggers.models import Hook
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.models import ApiKey
from handrail_server.workers.gateway.socket import Message

# These begin with a slash, which no tenant's slug does.
_ANONYMOUS = "/anonymous"
_INSTALLATION = "/installation"
_LOOKUPS = "/lookups"

_HOOKS = "/api/v1/hooks/"
_REMEMBERED = 50_000


class Callers:
    def __init__(self, threads: ViewThreads) -> None:
        self._threads = threads
        self._tenants: dict[str, str] = {}
        """By the digest of a key or of a hook's token, neither of which ever moves to another tenant."""

    async def of(self, scope: Message) -> str:
        """A tenant's slug, or a name for requests that belong to no tenant."""
        path: str = scope["path"]
        if path.startswith(_HOOKS + TOKEN_PREFIX):
            return await self._tenant_of(path.removeprefix(_HOOKS), _find_hook)
        if path.startswith("/api/"):
            headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
            caller = await self._tenant_of(headers.get(b"authorization", "").partition(" ")[2].strip(), _find_key)
            return headers.get(b"handrail-tenant", "").strip() or caller if caller == _INSTALLATION else caller
        if path.startswith("/t/"):
            # Apart from the tenant's keys, since anyone can ask for a page, and it should open while those wait.
            return "/t/" + path.split("/")[2]
        if path.startswith("/oidc/"):
            return "/oidc"
        return path if path == "/metrics" else _ANONYMOUS

    async def _tenant_of(self, secret: str, find: Callable[[str], str | None]) -> str:
        if not secret:
            return _ANONYMOUS
        if (tenant := self._tenants.get(name := digest(secret))) is None:
            if (tenant := await self._threads.run(_LOOKUPS, partial(_look_up, find, name))) is None:
                return _ANONYMOUS
            if len(self._tenants) >= _REMEMBERED:
                self._tenants.clear()
            self._tenants[name] = tenant
        return tenant


def _look_up(find: Callable[[str], str | None], name: str) -> str | None:
    try:
        return find(name)
    finally:
        close_old_connections()


def _find_key(name: str) -> str | None:
    tenants = ApiKey.objects.filter(digest=name).values_list(Coalesce("tenant__slug", Value(_INSTALLATION)), flat=True)
    return tenants.first()


def _find_hook(name: str) -> str | None:
    return Hook.objects.filter(token_digest=name).values_list("tenant__slug", flat=True).first()
