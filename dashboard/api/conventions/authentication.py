"""Authenticates a request by the API key in its `Authorization` header."""

from django.http import HttpRequest
from ninja.security import HttpBearer

from handrail.text import clean_text
from handrail_server.runs.tasks.queue import Pool
from handrail_server.tenants.keys import authentication, rate_limits
from handrail_server.tenants.roles import Actor, Owner
from handrail_server.workers.gateway import hosted_tokens, registration


class Request(HttpRequest):
    """The first argument of a route that acts in one tenant."""

    auth: Actor
    response_etag: str
    """Set this to give a 200 response an `ETag` header."""


class OwnerRequest(HttpRequest):
    """The first argument of a route that only the installation's owner may call."""

    auth: Owner


class WorkerRequest(HttpRequest):
    """The first argument of a route for the worker that holds a task."""

    auth: Pool


class ApiKey(HttpBearer):
    """Accepts a tenant's key, or an owner's key together with the header that names a tenant."""

    def __init__(self, *, or_shared_worker: bool = False, or_bound: bool = False) -> None:
        super().__init__()
        self._or_shared_worker, self._or_bound = or_shared_worker, or_bound

    def authenticate(self, request: HttpRequest, token: str) -> Actor:
        bearer = bearer_of(request)
        with rate_limits.FOR_KEYS.count_request(bearer.secret):
            return authentication.authenticate(bearer, or_shared_worker=self._or_shared_worker, or_bound=self._or_bound)


class OwnerKey(HttpBearer):
    """Accepts only an owner's key."""

    def authenticate(self, request: HttpRequest, token: str) -> Owner:
        with rate_limits.FOR_KEYS.count_request(secret := token.strip()):
            return authentication.authenticate_owner(secret)


class WorkerKey(HttpBearer):
    """Accepts whatever may connect a worker. It needs no tenant, because the task in the path has one."""

    def authenticate(self, request: HttpRequest, token: str) -> Pool:
        if hosted_tokens.is_hosted(secret := token.strip()):
            return "hosted"
        with rate_limits.FOR_KEYS.count_request(secret):
            return registration.key_for(secret).tenant_id or "shared"


def bearer_of(request: HttpRequest) -> authentication.BearerToken:
    """The request's key, and the tenant that the request names, if any."""
    secret = request.headers["Authorization"].partition(" ")[2].strip()
    return authentication.BearerToken(secret, clean_text(request.headers.get(authentication.TENANT_HEADER, "")).strip())
