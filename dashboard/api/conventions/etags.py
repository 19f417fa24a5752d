"""Optimistic locking: stops an edit from overwriting a change that its client has not seen.

These rules apply to every path that has a GET and also a PUT or DELETE. The routes need no code for them.

- GET and PUT return an `ETag`, which is a hash of the object as GET shows it, without its `LIVE` fields.
- PUT and DELETE take `If-Match`, and return 412 if it is not the current ETag.
- A body that was copied from a GET includes `updated_at`, `version` or `etag`. If that is out of date, PUT returns 409.
- A client may send a read-only key back, but may not change it.

The check and the write run in one transaction, under the lock that every edit of the object takes.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar, get_args, get_type_hints

from django.db import transaction
from ninja import Router
from pydantic import BaseModel, computed_field

from handrail_server.agents import installation
from handrail_server.dashboard.api.conventions.authentication import OwnerRequest, Request
from handrail_server.dashboard.api.conventions.ninja_internals import Route, routes_of_each_path
from handrail_server.dashboard.api.conventions.responses import is_live, is_read_only
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, RequestError
from handrail_server.tenants.roles import Actor, Permission

R = TypeVar("R", bound=Route)

HEADER = "If-Match"
_UNSUPPORTED_HEADERS = ("If-None-Match", "If-Unmodified-Since")
_VERSION_KEYS = ("updated_at", "version", "etag")
_ALWAYS_READ_ONLY = ("id", "inserted_at", *_VERSION_KEYS)

_self_checking_routes: set[Route] = set()
_routes_without_etag: set[Route] = set()


class PreconditionFailed(RequestError):
    status = 412


class WithEtag(BaseModel):
    """Adds an `etag` field to settings that have no `updated_at`, so that a stale copy of them can be detected."""

    @computed_field(description="The same as the `ETag` header. A PUT that sends an old one back gets 409.")  # type: ignore[prop-decorator]
    @property
    def etag(self) -> str:
        return etag_of(self)


def etag_of(data: BaseModel | None) -> str:
    content = None
    if data is not None:
        live = {name for name, field in type(data).model_fields.items() if is_live(field)}
        content = data.model_dump(mode="json", exclude={"etag", *live})
    return f'"{hashlib.blake2b(json.dumps(content, sort_keys=True).encode(), digest_size=12).hexdigest()}"'


def checks_preconditions(route: R) -> R:
    """Marks a write that calls `if_unchanged` itself, or a GET that sets `response_etag` itself.

    Use it when the route's work can't run in one transaction, or when an object is read and written at different paths.
    """
    _self_checking_routes.add(route)
    return route


def has_no_etag(route: R) -> R:
    """Marks the DELETE of an object that can't be edited, and so has no ETag."""
    _routes_without_etag.add(route)
    return route


@contextlib.contextmanager
def if_unchanged(
    request: Request | OwnerRequest, read: Callable[[], BaseModel | None], body: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Run the block only if the object is as the client last saw it, and keep the object locked meanwhile.

    `read` returns the current object as GET shows it, or None if there is none.
    """
    header = request.headers.get(HEADER)
    if header is None and not body:
        yield
        return
    # Check the role before taking the lock. A worker's key passes, because a worker may edit its own agents.
    if isinstance(request.auth, Actor) and not request.auth.may(Permission.SERVE):
        request.auth.require(Permission.ADMINISTER)
    with transaction.atomic():
        _lock(request)
        current = read()
        if header is not None:
            _require_match(header, current)
        if body:
            _require_fresh_copy(body, current)
        yield


class Preconditions:
    """A decorator for all routes of the given routers, which applies this module's rules."""

    def __init__(self, routers: Iterable[Router]) -> None:
        self._get_route_of: dict[Route, Route] = {}
        """For each route of an editable path, that path's GET route."""
        for routes in routes_of_each_path(routers):
            edits = [routes[method] for method in ("PUT", "DELETE") if method in routes]
            if "GET" in routes and edits and _routes_without_etag.isdisjoint(edits):
                self._get_route_of |= dict.fromkeys([routes["GET"], *edits], routes["GET"])

    def __call__(self, route: Route) -> Route:
        read, checks_itself = self._get_route_of.get(route), route in _self_checking_routes
        read_only = _read_only_keys(_data_schema(read or route))
        is_edit = read is not None and read is not route
        unsupported = _UNSUPPORTED_HEADERS if is_edit or checks_itself else (HEADER, *_UNSUPPORTED_HEADERS)

        @functools.wraps(route)
        def checked(request: Request, **arguments: Any) -> Any:
            body = arguments["body"] if isinstance(arguments.get("body"), dict) else {}
            if request.method != "GET" and (header := next((h for h in unsupported if h in request.headers), None)):
                raise Invalid.field(header, "is not supported by this route, and would protect nothing")
            if request.method == "POST":
                _reject_read_only_keys(body, read_only)
            with contextlib.ExitStack() as stack:
                if read and is_edit and not checks_itself and (HEADER in request.headers or read_only & body.keys()):
                    assert request.resolver_match
                    path_arguments = {name: arguments[name] for name in request.resolver_match.kwargs}
                    stack.enter_context(if_unchanged(request, lambda: read(request, **path_arguments).data, body))
                if "etag" in read_only:
                    body.pop("etag", None)
                response = route(request, **arguments)
            if read and request.method != "DELETE":
                request.response_etag = etag_of(response.data)
            return response

        return checked

    def operation_ids(self) -> set[str]:
        """The OpenAPI ids of the routes that return an ETag or take `If-Match`."""
        return {route.__name__ for route in (*self._get_route_of, *_self_checking_routes)}


def _lock(request: Request | OwnerRequest) -> None:
    """Take the lock that every edit of the requested object takes: its tenant's, or the installation's."""
    assert request.resolver_match
    if isinstance(request.auth, Actor):
        pubsub.lock_config(request.auth.tenant.id)
    elif request.path_info.startswith("/api/v1/tenants/"):
        pubsub.lock_config(request.resolver_match.kwargs["id"])
    else:
        installation.lock()


def _require_match(header: str, current: BaseModel | None) -> None:
    # A proxy that compresses a response puts W/ before its ETag.
    given = [tag.strip().removeprefix("W/") for tag in header.split(",")]
    if etag_of(current) not in given and not (given == ["*"] and current is not None):
        raise PreconditionFailed(
            f"{HEADER} does not name the current ETag, with its quotes, so nothing was changed. If someone has changed "
            "this since you read it, GET it again and repeat your edit."
        )


def _require_fresh_copy(body: Mapping[str, Any], current: BaseModel | None) -> None:
    """Raise 409 if the body is a stale copy of the object, and 422 if it changes a read-only key."""
    stored = current.model_dump(mode="json", by_alias=True) if current else {}
    read_only = _read_only_keys(type(current)) if current else set(_ALWAYS_READ_ONLY)
    sent = {key: value for key, value in body.items() if key in read_only and value is not None}
    changed = [key for key, value in sent.items() if not _is_same(value, stored.get(key), getattr(current, key, None))]
    if outdated := next((key for key in _VERSION_KEYS if key in changed), None):
        if body.keys() == stored.keys() and all(body[key] == stored[key] for key in body.keys() - read_only):
            return  # The body changes nothing. It is probably a repeat of a PUT whose response was lost.
        raise Conflict(
            f"This has been changed since the copy that you sent was read, as its `{outdated}` shows. Nothing was "
            "saved. GET it again and repeat your edit, or send only the keys that you mean to change."
        )
    if current and not sent.keys().isdisjoint(_VERSION_KEYS):
        # The body is a copy, and its live fields may have changed on the server since it was read.
        changed = [key for key in changed if not is_live(type(current).model_fields[key])]
    if changed:
        raise Invalid({key: ["is read-only. Leave it out, or send it back as it was."] for key in changed})


def _reject_read_only_keys(body: Mapping[str, Any], read_only: set[str]) -> None:
    """Check a POST's body. A whole copy of another object is accepted, and its read-only values are ignored."""
    is_copy = "id" in body and "updated_at" in body
    if not is_copy and (sent := [key for key, value in body.items() if key in read_only and value is not None]):
        raise Invalid({key: ["is read-only. Leave it out."] for key in sent})


def _is_same(given: Any, stored_json: Any, stored: Any) -> bool:
    """Times are compared to the millisecond, because many clients parse them and keep no more precision."""
    if not isinstance(stored, datetime):
        return bool(given == stored_json)
    try:
        return abs(datetime.fromisoformat(given) - stored) < timedelta(milliseconds=1)
    except (TypeError, ValueError):
        return False


def _data_schema(route: Route) -> type[BaseModel] | None:
    """The schema of the object in the route's `data`, or None if `data` is not a single object."""
    data = getattr(get_type_hints(route)["return"], "model_fields", {}).get("data")
    kinds = (data.annotation, *get_args(data.annotation)) if data else ()
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _read_only_keys(schema: type[BaseModel] | None) -> set[str]:
    if schema is None:
        return set()
    marked = {name for name, field in schema.model_fields.items() if is_read_only(field)}
    return marked | ({*schema.model_fields, *schema.model_computed_fields} & {*_ALWAYS_READ_ONLY})
