"""Custom model fields. Released migrations import this module, so it must keep its path."""

from typing import TYPE_CHECKING, Any

import msgspec
from django.db import models

from handrail.wire import to_json

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


class JSONText(_Field):
    """JSON in a text column, which keeps the order of keys.

    PostgreSQL's `jsonb` sorts keys, and a language model can answer differently when their order changes.
    """

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else msgspec.json.decode(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else to_json(value)
