"""The envelopes that responses share, the markers for read-only fields, and the JSON renderer."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from django.http import HttpRequest
from ninja.renderers import BaseRenderer
from pydantic import Field
from pydantic.fields import FieldInfo

from handrail.wire import to_json
from handrail_server.tenants.base.schemas import ResponseSchema

T = TypeVar("T")

READ_ONLY = Field(json_schema_extra={"readOnly": True})
"""Marks a field that a client can't set. A request may only send it back unchanged."""
LIVE = Field(json_schema_extra={"readOnly": True, "x-live": True})
"""Marks a read-only field that changes without an edit, such as money spent. The ETag does not cover it."""


def is_read_only(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "readOnly" in field.json_schema_extra


def is_live(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "x-live" in field.json_schema_extra


class Data(ResponseSchema, Generic[T]):
    data: T


class Saved(Data[T], Generic[T]):
    warnings: Annotated[list[str], Field(description="Saved settings that may not work as intended.")]


class Deleted(ResponseSchema):
    status: Literal["deleted"] = "deleted"


class Renderer(BaseRenderer):
    """Writes JSON, with times in RFC 3339 format."""

    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return to_json(data)
