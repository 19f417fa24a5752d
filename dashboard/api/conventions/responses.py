"""What goes out: the `data` envelope, as JSON with RFC 3339 times."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from django.http import HttpRequest
from ninja.renderers import BaseRenderer
from pydantic import Field
from pydantic.fields import FieldInfo

from handrail.wire import to_json
from handrail_server.tenants.base.schemas import ResponseSchema

T = TypeVar("T")

READ_ONLY = Field(json_schema_extra={"readOnly": True})
"""Annotates a field that is shown and can't be set. A request may only send it back as it was."""
LIVE = Field(json_schema_extra={"readOnly": True, "x-live": True})
"""Annotates a read-only field that changes without an edit, such as a sum spent. It is no part of the ETag."""


def is_read_only(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "readOnly" in field.json_schema_extra


def is_live(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "x-live" in field.json_schema_extra


class Data(ResponseSchema, Generic[T]):
    data: T


class Saved(Data[T], Generic[T]):
    warnings: Annotated[list[str], Field(description="What was saved and may not do what was meant.")]


class Deleted(ResponseSchema):
    status: Literal["deleted"] = "deleted"


class Renderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return to_json(data)
