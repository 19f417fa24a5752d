"""What the OpenAPI document says of every route alike."""

from typing import Any

from handrail_server.dashboard.api.conventions import etags, idempotency
from handrail_server.tenants.keys import authentication

_TEXTS_BY_FIELD = {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"anyOf": [{"type": "string"}, _TEXTS_BY_FIELD]}},
}
_ERROR_CONTENT = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
_RETRY_AFTER = {"Retry-After": {"description": "Try again after so many seconds.", "schema": {"type": "integer"}}}
_ERROR_REPLIES = {
    "4XX": {"description": "Refused, with nothing written. A 422 gives its texts by field.", "content": _ERROR_CONTENT},
    "429": {
        "description": "Too many requests with this key, or to this hook. Nothing was done.",
        "headers": _RETRY_AFTER,
        "content": _ERROR_CONTENT,
    },
    "503": {"description": "Busy.", "headers": _RETRY_AFTER, "content": _ERROR_CONTENT},
}
_IDEMPOTENCY_KEY = {
    "in": "header",
    "name": idempotency.HEADER,
    "required": False,
    "description": "A repeat with the same key and body gets the first reply, and does nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_IF_MATCH = {
    "in": "header",
    "name": etags.HEADER,
    "required": False,
    "description": "The `ETag` of what you read. The request is refused if someone has changed that since.",
    "schema": {"type": "string"},
}
_NO_MATCH = {"description": "`If-Match` is not the current `ETag`. Nothing was written.", "content": _ERROR_CONTENT}
_ETAG = {"ETag": {"description": "For `If-Match`. It changes with every edit.", "schema": {"type": "string"}}}
_TENANT = {
    "in": "header",
    "name": authentication.TENANT_HEADER,
    "required": False,
    "description": "With an owner's key, the slug of the tenant to act in.",
    "schema": {"type": "string"},
}


def add_conventions(document: dict[str, Any], conditional: set[str]) -> None:
    """`conditional` has the ids of the operations that give an ETag or take one."""
    document["components"]["schemas"]["Refusal"] = _ERROR
    for operations in document["paths"].values():
        for method, operation in operations.items():
            operation["responses"].update(_ERROR_REPLIES)
            if method == "post":
                operation["parameters"].append(_IDEMPOTENCY_KEY)
            if operation["operationId"] in conditional and method != "get":
                operation["parameters"].append(_IF_MATCH)
                operation["responses"]["412"] = _NO_MATCH
            if operation["operationId"] in conditional and method in ("get", "put"):
                operation["responses"][200]["headers"] = _ETAG
            if {"ApiKey": []} in operation.get("security", ()):
                operation["parameters"].append(_TENANT)
