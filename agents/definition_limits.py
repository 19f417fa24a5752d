"""Limits on a definition that is being saved. What is stored already is not held to them, so that it still opens."""

import hashlib
from typing import Any

from django.conf import settings

from handrail.wire import to_json
from handrail_server.agents.definition import Definition, is_plain_name
from handrail_server.agents.schemas import require_usable
from handrail_server.tenants.refusals import Invalid

_MAX_REMEMBERED = 10_000

_usable: set[bytes] = set()
"""Digests of schemas that have passed. A caller can so check one before its transaction, and pay nothing inside it."""


def require_within_limits(new: Definition, current: Definition | None) -> None:
    """Only what the save changes is checked."""
    if new.output_schema is not None and (current is None or current.output_schema != new.output_schema):
        _require_usable(new.output_schema)
    for field, patterns, before in (
        ("tools", new.tools, current and current.tools),
        ("dynamic.allowed_tools", new.dynamic.allowed_tools, current and current.dynamic.allowed_tools),
    ):
        count = sum(not is_plain_name(pattern) for pattern in patterns)
        if count > settings.LIMITS.wildcards_per_agent and patterns != before:
            raise Invalid.field(field, f"has {count} wildcards, and {settings.LIMITS.named('wildcards_per_agent')}")


def _require_usable(schema: dict[str, Any]) -> None:
    if (digest := hashlib.blake2b(to_json(schema).encode(), digest_size=16).digest()) in _usable:
        return
    try:
        require_usable(schema, settings.LIMITS)
    except ValueError as error:
        raise Invalid.field("output_schema", str(error)) from None
    if len(_usable) >= _MAX_REMEMBERED:
        _usable.clear()
    _usable.add(digest)
