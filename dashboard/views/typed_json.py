"""JSON as people type it into a field."""

from typing import Any

from django.conf import settings

from handrail.text import deeper_than, read_json
from handrail_server.tenants.refusals import Invalid


def read_typed_json(field: str, text: str, *, exact: bool = False) -> Any:
    try:
        value = read_json(text, exact=exact)
    except ValueError as error:
        raise Invalid.field(field, f"must be valid JSON: {error}") from None
    if deeper_than(value, settings.LIMITS.json_depth):
        raise Invalid.field(field, f"must be nested less deeply ({settings.LIMITS.named('json_depth')})")
    return value
