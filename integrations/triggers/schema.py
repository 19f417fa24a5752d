"""The input schemas of schedules and hooks. The field names are the same as in Norns' API."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field

from handrail_server.integrations.norns import rest as norns_rest
from handrail_server.integrations.triggers.cron import checked_expression, checked_zone
from handrail_server.runs.actions.base import not_blank
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse_changes, pattern_means
from handrail_server.tenants.vault.schema import Secret

SignatureType = Literal["none", "github", "stripe", "slack"]

_READ_ONLY = ("id", "inserted_at", "updated_at", "created_by", "token", "path", "next_fire_at", "last_fired_at")
_LAST_OUTCOME = ("last_run_id", "last_tried_at", "last_error")
_Path = Annotated[
    str,
    Field(max_length=200, pattern=r"^[^.\s]+(\.[^.\s]+)*$"),
    pattern_means("must be keys joined by dots, with no spaces, such as `issue.body`"),
]


class WrittenTrigger(StrictSchema):
    agent_id: Annotated[int, Field(ge=1, le=MAX_ID)]
    name: Name
    enabled: bool = True


class WrittenSchedule(WrittenTrigger):
    cron: Annotated[str, Field(max_length=200), AfterValidator(checked_expression)]
    timezone: Annotated[str, Field(max_length=64), AfterValidator(checked_zone)] = "UTC"
    message: Annotated[str, AfterValidator(not_blank)]
    conversation_key: Annotated[str, Field(max_length=255)] | None = None
    """Without a key, each run starts a new conversation."""


class WrittenHook(WrittenTrigger):
    message_path: _Path | None = None
    """A dotted path to the message in the payload.

    If it is unset or finds nothing, the whole payload is the message.
    """
    conversation_key_path: _Path | None = None
    signature_type: SignatureType = "none"
    signing_secret: Annotated[Secret | None, Field(repr=False)] = None


W = TypeVar("W", bound=WrittenTrigger)


def parse_trigger(schema: type[W], data: Mapping[str, Any], current: W | None = None) -> W:
    """Validates a new trigger or, if `current` is given, that trigger with the keys of `data` changed."""
    given = norns_rest.empty_strings_to_null(schema, data)
    return parse_changes(schema, given, current, (*_READ_ONLY, *_LAST_OUTCOME))
