"""Adds the conventions to the OpenAPI document: the error responses, and the headers that many routes share."""

from typing import Any

from handrail_server.dashboard.api.conventions import etags, idempotency
from handrail_server.tenants.keys import authentication

_MESSAGES_BY_FIELD = {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"anyOf": [{"type": "string"}, _MESSAGES_BY_FIELD]}},
}
_ERROR_CONTENT = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait before trying again.", "schema": {"type": "integer"}}}
_ERROR_RESPONSES = {
    "4XX": {
        "description": "The request was refused, and nothing was written. A 422 lists its messages by field.",
        "content": _ERROR_CONTENT,
    },
    "429": {
        "description": "Too many requests with this key, or to this hook. Nothing was done.",
        "headers": _RETRY_AFTER,
        "content": _ERROR_CONTENT,
    },
    "503": {"description": "The server is busy. Try again.", "headers": _RETRY_AFTER, "content": _ERROR_CONTENT},
}
_IDEMPOTENCY_KEY = {
    "in": "header",
    "name": idempotency.HEADER,
    "required": False,
    "description": "A repeated request with the same key and body gets the first response, and does nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_IF_MATCH = {
    "in": "header",
    "name": etags.HEADER,
    "required": False,
    "description": "The `ETag` from your last read. The request is refused if the object has changed since then.",
    "schema": {"type": "string"},
}
_NO_MATCH = {"description": "`If-Match` is not the current `ETag`. Nothing was written.", "content": _ERROR_CONTENT}
_ETAG = {
    "ETag": {"description": "Send it back in `If-Match`. It changes with every edit.", "schema": {"type": "string"}}
}
_TENANT = {
    "in": "header",
    "name": authentication.TENANT_HEADER,
    "required": False,
    "description": "The slug of the tenant to act in. Needed with an owner's key.",
    "schema": {"type": "string"},
}


def add_conventions(document: dict[str, Any], with_etags: set[str]) -> None:
    """`with_etags` has the ids of the operations that return an ETag or take `If-Match`."""
    document["components"]["schemas"]["Refusal"] = _ERROR
    for operations in document["paths"].values():
        for method, operation in operations.items():
            operation["responses"].update(_ERROR_RESPONSES)
            if method == "post":
                operation["parameters"].append(_IDEMPOTENCY_KEY)
            if operation["operationId"] in with_etags and method != "get":
                operation["parameters"].append(_IF_MATCH)
                operation["responses"]["412"] = _NO_MATCH
            if operation["operationId"] in with_etags and method in ("get", "put"):
                operation["responses"][200]["headers"] = _ETAG
            if {"ApiKey": []} in operation.get("security", ()):
                operation["parameters"].append(_TENANT)
