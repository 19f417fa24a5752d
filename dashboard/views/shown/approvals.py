"""What the form of an open approval shows: the call as it is, an edit of it, or that edit's differences."""

from dataclasses import dataclass, replace
from typing import Any

from django.conf import settings

from handrail_server.dashboard.views.drafts import Draft
from handrail_server.dashboard.views.shown.arguments import Change, show_changes
from handrail_server.dashboard.views.shown.payloads import pretty_json
from handrail_server.dashboard.views.typed_json import read_typed_json
from handrail_server.runs.models import Ask
from handrail_server.tenants.refusals import Invalid

_EDITABLE_CHARS = 200_000


@dataclass(frozen=True)
class ApprovalForm:
    draft: Draft
    """Its `arguments` are the call's own until someone types."""
    is_typed: bool
    opened: str
    """`edit`, `deny`, or neither."""
    changes: list[Change]
    """Of an edit that is up for review."""
    why_not_editable: str


def approval_form(ask: Ask, draft: Draft) -> ApprovalForm:
    own, verdict = pretty_json(ask.arguments), draft.values.get("verdict")
    is_typed, is_refused = "arguments" in draft.values, draft.status != 200
    changes = []
    if verdict == "review" and not is_refused:
        changes = show_changes(ask.arguments, read_edit(draft.values["arguments"]))
    return ApprovalForm(
        replace(draft, values={"arguments": own, **draft.values}),
        is_typed,
        "deny" if verdict == "deny" else "edit" if is_typed and is_refused else "",
        changes,
        "These arguments are too large to edit here. The API can." if len(own) > _EDITABLE_CHARS else "",
    )


def read_edit(text: str) -> dict[str, Any]:
    settings.LIMITS.require("message_bytes", "edit", text)
    if not isinstance(edited := read_typed_json("arguments", text, exact=True), dict):
        raise Invalid.field("arguments", "must be a JSON object, in braces.")
    return edited
