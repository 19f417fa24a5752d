"""Checks one HTTP request to `/mcp`, and passes its JSON-RPC message to the method that it names.

No revision of the protocol gets a session, so any node can take any request. The older revisions begin with
`initialize`, which is answered and forgotten. From 2026-07-28 on, each request names its revision itself.
"""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from mcp.shared import inbound
from mcp_types import PROTOCOL_VERSION_META_KEY, methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from handrail.tracing import TraceParent
from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.api.conventions.errors import as_request_error
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.protocols.mcp import calls, jsonrpc, presenters
from handrail_server.dashboard.protocols.mcp.jsonrpc import RpcError
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.dashboard.server.asgi import DeferredResponse
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Forbidden, Invalid, RequestError, TooLarge
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import origins
from handrail_server.tenants.roles import Actor

_SERVER_INFO = {"name": "handrail", "version": version("handrail")}
_ABOUT = {"capabilities": {"tools": {}}, "instructions": presenters.INSTRUCTIONS}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_METHODS = ("initialize", "ping", "server/discover", "tools/list", "tools/call")
_USER_KEY = "handrail/user"
_USER_HEADER = "Handrail-User"


class _ForUser(StrictSchema):
    user: EndUser | None


def serve(request: HttpRequest) -> HttpResponseBase:
    began, actor = time.monotonic(), _authenticate(request)
    message = _read_message(request)
    if "id" not in message:  # No notification needs anything done. In particular, a cancel must not lose a call.
        return HttpResponse(status=202)
    try:
        is_modern = _check(request, message)
        return _answer(request, actor, message, is_modern, began)
    except Exception as error:
        return jsonrpc.error_response(as_request_error(request, error), message["id"])


def _authenticate(request: HttpRequest) -> Actor:
    """Checks `Origin` first. It is never compared with `Host`, because DNS rebinding makes the two agree."""
    origin = request.headers.get("Origin", settings.OWN_URL)
    allowing = None if origin == settings.OWN_URL else origins.tenants_allowing(origin)
    refusal = Forbidden("This request's Origin is not allowed. An admin can add it under Settings, Origins.")
    if allowing == set():
        raise refusal
    actor = actor_of(request)
    if actor.agent_id is None:
        raise Forbidden(
            "MCP needs a key that is bound to an agent, whose tools and policy it then uses. "
            "Make one with `handrail key create --agent NAME`."
        )
    if allowing and actor.tenant.id not in allowing:
        raise refusal
    return actor


def _read_message(request: HttpRequest) -> dict[str, Any]:
    try:
        message = json_body(request, exact=True)
    except TooLarge:
        raise
    except Invalid:
        raise RpcError(jsonrpc.INVALID_REQUEST, "Send one JSON-RPC object. Batches are not supported.", 400) from None
    except RequestError as error:
        raise RpcError(jsonrpc.PARSE_ERROR, error.message, 400) from None
    if message.get("jsonrpc") != "2.0" or not isinstance(message.get("method"), str):
        raise RpcError(jsonrpc.INVALID_REQUEST, 'A message needs `"jsonrpc": "2.0"` and a `method`.', 400)
    if type(message.get("id", 0)) not in (str, int):
        raise RpcError(jsonrpc.INVALID_REQUEST, "The `id` must be a string or an integer.", 400)
    return message


def _check(request: HttpRequest, message: dict[str, Any]) -> bool:
    """Checks the request against its revision of the protocol. Returns whether that is 2026-07-28 or later."""
    method, params = message["method"], message.get("params")
    if not isinstance(params, dict | None):
        raise RpcError(jsonrpc.INVALID_REQUEST, "`params` must be an object.", 400)
    revision = request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
    if revision is None:
        meta = (params or {}).get("_meta")
        is_modern = isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta
    else:  # An `initialize` from a revision that is unknown here still gets the offer of another.
        is_modern = revision not in HANDSHAKE_PROTOCOL_VERSIONS and method != "initialize"
    if is_modern:
        route = inbound.classify_inbound_request(message, headers=request.headers)
        if isinstance(route, inbound.InboundLadderRejection):
            raise _rejection(route)
    elif revision not in HANDSHAKE_PROTOCOL_VERSIONS:
        revision = LATEST_HANDSHAKE_VERSION
    assert revision
    if method not in _METHODS or (method, revision) not in methods.CLIENT_REQUESTS:
        refusal = f"There is no method {method[:100]!r} in revision {revision} of this server, which offers only tools."
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, refusal, 404 if is_modern else 200)
    try:
        methods.validate_client_request(method, revision, params)
    except ValidationError as error:
        first = error.errors()[0]
        raise RpcError(jsonrpc.INVALID_PARAMS, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}") from None
    return is_modern


def _rejection(rejected: inbound.InboundLadderRejection) -> RpcError:
    return RpcError(rejected.code, rejected.message, inbound.ERROR_CODE_HTTP_STATUS[rejected.code], rejected.data)


def _answer(
    request: HttpRequest, actor: Actor, message: dict[str, Any], is_modern: bool, began: float
) -> HttpResponseBase:
    params = message.get("params") or {}

    def respond(result: dict[str, Any]) -> HttpResponse:
        if is_modern:
            meta = {**result.get("_meta", {}), "io.modelcontextprotocol/serverInfo": _SERVER_INFO}
            result = {**result, "resultType": "complete", "_meta": meta}
        return jsonrpc.result_response(message["id"], result)

    match message["method"]:
        case "initialize":
            wanted = params["protocolVersion"]
            agreed = wanted if wanted in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
            return respond({"protocolVersion": agreed, "serverInfo": _SERVER_INFO, **_ABOUT})
        case "server/discover":
            return respond({"supportedVersions": MODERN_PROTOCOL_VERSIONS, **_ABOUT, **_NOT_CACHED})
        case "tools/list":
            if params.get("cursor"):
                raise RpcError(jsonrpc.INVALID_PARAMS, "The list of tools has only one page, so leave out `cursor`.")
            return respond({"tools": presenters.tools_of(actor), **(_NOT_CACHED if is_modern else {})})
        case "ping":
            return respond({})
    name, arguments, meta = params["name"], params.get("arguments") or {}, params.get("_meta") or {}
    if is_modern:
        schema: Any = next((tool["inputSchema"] for tool in presenters.tools_of(actor) if tool["name"] == name), {})
        if rejected := inbound.validate_mcp_param_headers(schema, arguments, request.headers):
            raise _rejection(rejected)
    traceparent = meta.get("traceparent") or request.headers.get("traceparent")
    trace = TraceParent.parse(traceparent if isinstance(traceparent, str) else None)
    call = calls.begin(actor, name, arguments, _end_user(request, meta), trace)
    if isinstance(call, dict):
        return respond(call)

    async def resolve() -> HttpResponse:
        try:
            return await calls.deliver(call, bearer_of(request), began, respond)
        except Exception as error:
            return jsonrpc.error_response(as_request_error(request, error), message["id"])

    return DeferredResponse(resolve)


def _end_user(request: HttpRequest, meta: Mapping[str, Any]) -> str | None:
    named = request.headers.get(_USER_HEADER)
    if named is not None:
        named = named.encode("latin-1", "replace").decode(errors="replace")
    if named is not None and meta.get(_USER_KEY, named) != named:
        raise RpcError(jsonrpc.INVALID_PARAMS, f"The header {_USER_HEADER} and `{_USER_KEY}` name different users.")
    try:
        return parse(_ForUser, {"user": meta.get(_USER_KEY, named)}).user
    except Invalid as error:
        raise RpcError(jsonrpc.INVALID_PARAMS, error.message) from None
