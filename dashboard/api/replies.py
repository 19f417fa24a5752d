"""What goes out: the `data` envelope, as JSON with RFC 3339 times."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from django.http import HttpRequest
from ninja.renderers import BaseRenderer
from pydantic import BaseModel, ConfigDict

from handrail.wire import to_json

T = TypeVar("T")


class Shown(BaseModel):
    """The base of reply schemas. `model_validate(row)` fills one from a row's attributes."""

    model_config = ConfigDict(
        from_attributes=True, protected_namespaces=(), json_schema_serialization_defaults_required=True
    )


class Stamped(Shown):
    id: int
    inserted_at: datetime
    updated_at: datetime


class Data(Shown, Generic[T]):
    data: T


class Deleted(Shown):
    status: Literal["deleted"] = "deleted"


class Renderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return to_json(data)
