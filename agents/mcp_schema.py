"""An MCP server as an admin writes it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.strict import Name, Strict, overlay, parse
from handrail_server.tenants.vault_schema import http_url, origin_of_url

_READ_ONLY = ("id", "inserted_at", "updated_at", "listed_at", "tools", "skipped")
_PROTOCOL_HEADERS = re.compile(
    r"host|connection|upgrade|expect|te|trailer|transfer-encoding|last-event-id|accept(-.*)?|(content|mcp|proxy)-.*",
    re.IGNORECASE,
)


def _url(text: str) -> str:
    url = http_url(text, example="https://tools.example.com/mcp")
    if "#" in url:
        raise ValueError("can't hold a fragment, which is never sent")
    return url


def _header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", text):
        raise ValueError("must be the name of an HTTP header, such as X-API-Key")
    if _PROTOCOL_HEADERS.fullmatch(text):
        raise ValueError("names a header that HTTP or MCP itself needs")
    return text


def _prefix(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_-]{0,31})?", text):
        raise ValueError("must be up to 32 ASCII letters, digits, _ and -, and begin with a letter or _, such as crm_")
    return text


class WrittenServer(Strict):
    name: Name
    url: Annotated[str, AfterValidator(_url), Field(description="Its streamable HTTP endpoint.")]
    credential: Annotated[Name | None, Field(description="The name of a stored credential.")] = None
    auth_header: Annotated[str, AfterValidator(_header)] | None = Field(
        default=None, description="Carries the secret as it is. With none, the secret is a bearer token."
    )
    prefix: Annotated[str, AfterValidator(_prefix), Field(description="Goes before the name of each tool.")] = ""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600, description="For the whole of one call.")] = 60

    @property
    def origin(self) -> str:
        return origin_of_url(self.url)


def read_server(data: Mapping[str, Any], current: WrittenServer | None = None) -> WrittenServer:
    """A new server from `data`, or `current` with the keys of `data` changed."""
    given = {key: value for key, value in data.items() if key not in _READ_ONLY}
    server = parse(WrittenServer, overlay(current, given) if current else given)
    if server.auth_header and not server.credential:
        raise Invalid.field("auth_header", "must be null without a credential, since it would carry nothing")
    return server
