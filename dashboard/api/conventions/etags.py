"""Keeps an edit from undoing another that its sender has not seen.

Every path that has a GET and a PUT or DELETE is covered, with no work in its routes:

- GET and PUT reply with an `ETag`, a hash of what GET shows. `LIVE` fields are left out of it.
- PUT and DELETE take `If-Match`, and answer 412 if it names another ETag.
- A body that is a copy of what GET showed says how old it is, in `updated_at`, `version` or `etag`. An old one gets
  409.
- A read-only key may be sent back, but not changed.

The check and the write are one transaction, under the lock that every edit of that object takes.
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
from handrail_server.dashboard.api.conventions.responses import is_live, is_read_only
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, RequestError
from handrail_server.tenants.roles import Actor, Permission

Route = Callable[..., Any]
R = TypeVar("R", bound=Route)

HEADER = "If-Match"
_OTHER_HEADERS = ("If-None-Match", "If-Unmodified-Since")
_AGE_KEYS = ("updated_at", "version", "etag")
_ALWAYS_READ_ONLY = ("id", "inserted_at", *_AGE_KEYS)

_checking_themselves: set[Route] = set()
_not_edits: set[Route] = set()


class PreconditionFailed(RequestError):
    status = 412


class WithEtag(BaseModel):
    """For settings that have no `updated_at`, so that a copy of them says how old it is all the same."""

    @computed_field(description="The same as the `ETag` header. A PUT that sends an old one back gets 409.")  # type: ignore[prop-decorator]
    @property
    def etag(self) -> str:
        return etag_of(self)


def etag_of(shown: BaseModel | None) -> str:
    content = None
    if shown is not None:
        live = {name for name, field in type(shown).model_fields.items() if is_live(field)}
        content = shown.model_dump(mode="json", exclude={"etag", *live})
    return f'"{hashlib.blake2b(json.dumps(content, sort_keys=True).encode(), digest_size=12).hexdigest()}"'


def checks_preconditions(route: R) -> R:
    """Marks a write that calls `if_unchanged` itself, or a GET that sets `reply_etag` itself.

    That is for work which no one transaction may span, and for an object that is read and written at different paths.
    """
    _checking_themselves.add(route)
    return route


def has_no_etag(route: R) -> R:
    """Marks the DELETE of something that nobody edits, and that therefore has no ETag."""
    _not_edits.add(route)
    return route


@contextlib.contextmanager
def if_unchanged(
    request: Request | OwnerRequest, read: Callable[[], BaseModel | None], body: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Inside it, the object is still as the sender saw it. `read` gives it as GET shows it."""
    header = request.headers.get(HEADER)
    if header is None and not body:
        yield
        return
    if isinstance(request.auth, Actor) and not request.auth.may(Permission.SERVE):  # Workers edit their own agents.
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
    """The decorator for all routes of these routers."""

    def __init__(self, routers: Iterable[Router]) -> None:
        self._readers: dict[Route, Route] = {}
        """For each route of an editable path, the GET of that path."""
        for path in (path for router in routers for path in router.path_operations.values()):
            routes = {operation.methods[0]: operation.view_func for operation in path.operations}
            edits = [routes[method] for method in ("PUT", "DELETE") if method in routes]
            if "GET" in routes and edits and _not_edits.isdisjoint(edits):
                self._readers |= dict.fromkeys([routes["GET"], *edits], routes["GET"])

    def __call__(self, route: Route) -> Route:
        read, checks_itself = self._readers.get(route), route in _checking_themselves
        read_only = _read_only_keys(_shown_by(read or route))
        is_edit = read is not None and read is not route
        refused = _OTHER_HEADERS if is_edit or checks_itself else (HEADER, *_OTHER_HEADERS)

        @functools.wraps(route)
        def checked(request: Request, **arguments: Any) -> Any:
            body = arguments["body"] if isinstance(arguments.get("body"), dict) else {}
            if request.method != "GET" and (header := next((h for h in refused if h in request.headers), None)):
                raise Invalid.field(header, "is not supported by this route, and would protect nothing")
            if request.method == "POST":
                _refuse_read_only_keys(body, read_only)
            with contextlib.ExitStack() as stack:
                if read and is_edit and not checks_itself and (HEADER in request.headers or read_only & body.keys()):
                    assert request.resolver_match
                    place = {name: arguments[name] for name in request.resolver_match.kwargs}
                    stack.enter_context(if_unchanged(request, lambda: read(request, **place).data, body))
                if "etag" in read_only:
                    body.pop("etag", None)
                reply = route(request, **arguments)
            if read and request.method != "DELETE":
                request.reply_etag = etag_of(reply.data)
            return reply

        return checked

    def operation_ids(self) -> set[str]:
        """The names of the routes that give an ETag or take one, which are their ids in the OpenAPI document."""
        return {route.__name__ for route in (*self._readers, *_checking_themselves)}


def _lock(request: Request | OwnerRequest) -> None:
    assert request.resolver_match
    if isinstance(request.auth, Actor):
        pubsub.lock_config(request.auth.tenant.id)
    elif request.path_info.startswith("/api/v1/tenants/"):
        pubsub.lock_config(request.resolver_match.kwargs["id"])
    else:
        installation.lock()


def _require_match(header: str, current: BaseModel | None) -> None:
    # A proxy that compresses a reply puts W/ before its ETag.
    given = [tag.strip().removeprefix("W/") for tag in header.split(",")]
    if etag_of(current) not in given and not (given == ["*"] and current is not None):
        raise PreconditionFailed(
            f"{HEADER} does not name the current ETag, with its quotes, so nothing was changed. If someone has changed "
            "this since you read it, GET it again and repeat your edit."
        )


def _require_fresh_copy(body: Mapping[str, Any], current: BaseModel | None) -> None:
    stored = current.model_dump(mode="json", by_alias=True) if current else {}
    read_only = _read_only_keys(type(current)) if current else set(_ALWAYS_READ_ONLY)
    sent = {key: value for key, value in body.items() if key in read_only and value is not None}
    changed = [key for key, value in sent.items() if not _is_same(value, stored.get(key), getattr(current, key, None))]
    if outdated := next((key for key in _AGE_KEYS if key in changed), None):
        if body.keys() == stored.keys() and all(body[key] == stored[key] for key in body.keys() - read_only):
            return  # It changes nothing. Most likely it is a repeat of a PUT whose reply was lost.
        raise Conflict(
            f"This has been changed since the copy that you sent was read, as its `{outdated}` shows. Nothing was "
            "saved. GET it again and repeat your edit, or send only the keys that you mean to change."
        )
    if current and not sent.keys().isdisjoint(_AGE_KEYS):  # In a copy, live fields may have moved on by themselves.
        changed = [key for key in changed if not is_live(type(current).model_fields[key])]
    if changed:
        raise Invalid({key: ["is read-only. Leave it out, or send it back as it was."] for key in changed})


def _refuse_read_only_keys(body: Mapping[str, Any], read_only: set[str]) -> None:
    """For a POST. A whole copy of another object is welcome, and the new one gets read-only values of its own."""
    is_copy = "id" in body and "updated_at" in body
    if not is_copy and (sent := [key for key, value in body.items() if key in read_only and value is not None]):
        raise Invalid({key: ["is read-only. Leave it out."] for key in sent})


def _is_same(given: Any, stored_json: Any, stored: Any) -> bool:
    """Times are compared to the millisecond, since many clients parse them and keep no more."""
    if not isinstance(stored, datetime):
        return bool(given == stored_json)
    try:
        return abs(datetime.fromisoformat(given) - stored) < timedelta(milliseconds=1)
    except (TypeError, ValueError):
        return False


def _shown_by(route: Route) -> type[BaseModel] | None:
    """The schema of the one object in the route's reply, if it has one."""
    data = getattr(get_type_hints(route)["return"], "model_fields", {}).get("data")
    kinds = (data.annotation, *get_args(data.annotation)) if data else ()
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _read_only_keys(schema: type[BaseModel] | None) -> set[str]:
    if schema is None:
        return set()
    marked = {name for name, field in schema.model_fields.items() if is_read_only(field)}
    return marked | ({*schema.model_fields, *schema.model_computed_fields} & {*_ALWAYS_READ_ONLY})
