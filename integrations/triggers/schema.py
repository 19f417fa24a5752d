"""Schedules and hooks as admins write them. The names are Norns'."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field

from handrail_server.integrations.triggers.cron import checked_expression, checked_zone
from handrail_server.runs.actions.base import not_blank
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import Name, StrictSchema, merge_changes, parse
from handrail_server.tenants.vault.schema import Secret

SignatureType = Literal["none", "github", "stripe", "slack"]

_READ_ONLY = ("id", "inserted_at", "updated_at", "created_by", "token", "path", "next_fire_at", "last_fired_at")
_LATEST = ("last_run_id", "last_tried_at", "last_error")
_Path = Annotated[str, Field(max_length=200, pattern=r"^[^.\s]+(\.[^.\s]+)*$")]


class WrittenTrigger(StrictSchema):
    agent_id: Annotated[int, Field(ge=1, le=MAX_ID)]
    name: Name
    enabled: bool = True


class WrittenSchedule(WrittenTrigger):
    cron: Annotated[str, Field(max_length=200), AfterValidator(checked_expression)]
    timezone: Annotated[str, Field(max_length=64), AfterValidator(checked_zone)] = "UTC"
    message: Annotated[str, AfterValidator(not_blank)]
    conversation_key: Annotated[str, Field(max_length=255)] | None = None
    """Without one, each run begins a conversation of its own."""


class WrittenHook(WrittenTrigger):
    message_path: _Path | None = None
    """A dotted path to the message in the payload. Without one, or if nothing is there, it is the whole payload."""
    conversation_key_path: _Path | None = None
    signature_type: SignatureType = "none"
    signing_secret: Annotated[Secret | None, Field(repr=False)] = None


W = TypeVar("W", bound=WrittenTrigger)


def parse_trigger(schema: type[W], data: Mapping[str, Any], current: W | None = None) -> W:
    """An empty text clears a setting that may be null, since Norns' clients can't send null."""
    given = {key: value for key, value in data.items() if key not in (*_READ_ONLY, *_LATEST)}
    nullable = (name for name, field in schema.model_fields.items() if field.default is None)
    given |= {name: None for name in nullable if given.get(name) == ""}
    return parse(schema, merge_changes(current, given) if current else given)
