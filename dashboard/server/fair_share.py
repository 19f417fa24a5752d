"""The ASGI application for requests. Each one runs on a thread from its caller's fair share."""

from collections.abc import Callable

from django.db import Error
from django.db.models import Value
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse

from handrail.wire import MIB
from handrail_server.dashboard.api.conventions import errors as api_errors
from handrail_server.dashboard.pages.base import error_pages
from handrail_server.dashboard.protocols import mounts
from handrail_server.dashboard.server.asgi import (
    BODY_BYTES,
    Message,
    Receive,
    Scope,
    Send,
    send_response,
)
from handrail_server.dashboard.server.handlers import PageHandler, RestHandler
from handrail_server.dashboard.server.request_threads import RequestThreads
from handrail_server.integrations.notifications.slack.manifest import PATH_PREFIX as SLACK_PATH
from handrail_server.integrations.triggers.hooks import TOKEN_PREFIX
from handrail_server.integrations.triggers.models import Hook
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.keys import origins, user_tokens
from handrail_server.tenants.models import ApiKey, UserToken
from handrail_server.workers.gateway import hosted_tokens

_LARGE_BODY_BYTES = MIB
_HOOKS_PATH = "/api/v1/hooks/"
_MAX_CACHED_CALLERS = 50_000

# Callers that are not tenants. Their names begin with a slash, which no tenant's slug does.
_ANONYMOUS = "/anonymous"
_HOSTED = "/hosted"
_INSTALLATION = "/installation"
_LOOKUPS = "/lookups"


class FairShareApplication:
    def __init__(self) -> None:
        self._pages, self._rest = PageHandler(), RestHandler()
        # Reads have their own threads, so they are still answered while writes wait for the database.
        self._reads = RequestThreads("read", 48, patience_seconds=10)
        self._writes = RequestThreads("write", 96, patience_seconds=5)
        # Parsing a body takes several times its size in memory, so large bodies take turns. They wait on disk.
        self._large_bodies = RequestThreads("large-body", 2, patience_seconds=30)
        self._callers = _Callers(self._reads)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._rest if _is_for_programs(scope["path"]) else self._pages
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            async with self._threads_for(scope).lease(await self._callers.identify(scope)) as lease:
                await handler(lease, scope, receive, send_and_note)
        except (RequestError, Error) as error:
            if has_begun:
                raise
            response = _error_response(scope, error)
            for name, value in origins.early_cors_headers(dict(scope["headers"]).get(b"authorization", b"")).items():
                response[name] = value
            await send_response(send, response)

    def _threads_for(self, scope: Scope) -> RequestThreads:
        if scope[BODY_BYTES] > _LARGE_BODY_BYTES:
            return self._large_bodies
        # Single sign-on waits for the identity provider, and so counts as a write.
        is_read = scope["method"] in ("GET", "HEAD") and not scope["path"].startswith("/oidc/")
        return self._reads if is_read else self._writes


def _is_for_programs(path: str) -> bool:
    return path.startswith("/api/") or path == "/metrics" or mounts.is_protocol_path(path)


def _error_response(scope: Scope, error: RequestError | Error) -> HttpResponse:
    """Answers a request that never reached its view. This runs on the event loop, and must not use the database."""
    request = HttpRequest()
    request.method, request.path = scope["method"], scope["path"]
    if isinstance(error, RequestError) and not _is_for_programs(request.path):
        return error_pages.error_page(request, error)
    return mounts.error_response(request.path, api_errors.as_request_error(request, error))


class _Callers:
    """Finds out whose share a request counts against. This grants nothing: the view still authenticates the request."""

    def __init__(self, threads: RequestThreads) -> None:
        self._threads = threads
        self._tenants: dict[str, str] = {}
        """Tenant slugs, by the digest of an API key or a hook's token. Neither ever moves to another tenant."""

    async def identify(self, scope: Scope) -> str:
        """Returns a tenant's slug, or a name for requests that belong to no tenant."""
        path: str = scope["path"]
        if path.startswith(_HOOKS_PATH + TOKEN_PREFIX):
            return await self._tenant_of(path.removeprefix(_HOOKS_PATH), _tenant_of_hook)
        if path.startswith(SLACK_PATH) and path.endswith("/clicks"):
            return path  # Slack waits only three seconds, so a tenant's clicks wait for none of its other requests.
        if path.startswith("/api/") or mounts.is_protocol_path(path):
            headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
            key = headers.get(b"authorization", "").partition(" ")[2].strip()
            if path.startswith("/api/v1/tasks/") and hosted_tokens.is_hosted(key):
                return _HOSTED
            if key.startswith(user_tokens.PREFIX):
                return await self._tenant_of(key, _share_of_token)
            if (caller := await self._tenant_of(key, _tenant_of_key)) == _INSTALLATION:
                return headers.get(b"handrail-tenant", "").strip() or caller
            return caller
        if path.startswith("/t/"):
            # A tenant's pages have a share apart from its keys. Anyone can request a page, and pages should still open
            # while the tenant's programs are waiting.
            return "/t/" + path.split("/")[2]
        if path.startswith("/oidc/"):
            return "/oidc"
        return path if path == "/metrics" else _ANONYMOUS

    async def _tenant_of(self, secret: str, find: Callable[[str], str | None]) -> str:
        if not secret:
            return _ANONYMOUS
        if (tenant := self._tenants.get(hashed := digest(secret))) is None:
            async with self._threads.lease(_LOOKUPS) as lease:
                tenant = await lease.run_and_release(lambda: find(hashed))
            if tenant is None:
                return _ANONYMOUS
            if len(self._tenants) >= _MAX_CACHED_CALLERS:
                self._tenants.clear()
            self._tenants[hashed] = tenant
        return tenant


def _tenant_of_key(hashed: str) -> str | None:
    keys = ApiKey.objects.filter(digest=hashed)
    return keys.values_list(Coalesce("tenant__slug", Value(_INSTALLATION)), flat=True).first()


def _share_of_token(hashed: str) -> str | None:
    """A tenant's tokens have a share apart from its keys, so that browsers can't hold up its programs."""
    slug = UserToken.objects.filter(digest=hashed).values_list("tenant__slug", flat=True).first()
    return slug and f"/tokens/{slug}"


def _tenant_of_hook(hashed: str) -> str | None:
    return Hook.objects.filter(token_digest=hashed).values_list("tenant__slug", flat=True).first()
