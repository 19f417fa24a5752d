"""The form of a notification: its kinds and events, and the conversion between its fields and what is stored."""

import re
from typing import Any, NamedTuple

from handrail_server.dashboard.pages.base.forms import editors, parsing
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors, Form
from handrail_server.dashboard.pages.base.visit import number_or_zero
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.policies.descriptions import format_duration
from handrail_server.tenants.base.errors import Invalid


class Kind(NamedTuple):
    """A kind of receiver, as the form offers it. `example` is the placeholder of its URL."""

    label: str
    note: str
    example: str = ""


KINDS = {
    "slack": Kind("Slack", "To a channel", "https://hooks.slack.com/services/…"),
    "email": Kind("E-mail", "To addresses"),
    "ntfy": Kind("ntfy", "To phones", "https://ntfy.example.com/agents"),
    "webhook": Kind("Webhook", "To a program", "https://example.com/handrail"),
}

EVENTS = {
    "ask.opened": "An ask opens",
    "ask.reminder": "An ask stays open",
    "ask.decided": "An ask is decided or expires",
    "run.completed": "A run completes",
    "run.failed": "A run fails",
    "run.cancelled": "A run is cancelled",
    "run.blocked": "A run stays blocked",
    "budget.warning": "80% of the budget is spent",
}

_DELAY_FIELDS = ("remind_after", "blocked_after")


def form_values(written: WrittenWebhook) -> dict[str, str]:
    texts = editors.as_form_values(written.model_dump(include={"name", "url", "enabled"}))
    texts |= {
        "recipients": ", ".join(written.recipients),
        **{key: format_duration(getattr(written, key)) for key in _DELAY_FIELDS},
    }
    texts |= {name: "on" if name in written.events else "" for name in EVENTS}
    return texts | {f"agent_{id}": "on" for id in written.agent_ids}


def read_notification(form: Form) -> dict[str, Any]:
    errors = FieldErrors()
    delays = {key: errors.read(parsing.seconds, key, form[key]) for key in _DELAY_FIELDS}
    errors.raise_if_any()
    if not (events := [name for name in EVENTS if form[name]]):
        raise Invalid.field("events", "Tick at least one event.")
    return {
        "name": form["name"],
        "url": form["url"].strip() or None,
        "recipients": re.findall(r"[^\s,;]+", form["recipients"]),
        "events": events,
        "agent_ids": [number_or_zero(key.removeprefix("agent_")) for key in form if key.startswith("agent_")],
        "enabled": form["enabled"] != "off",
        **{key: WrittenWebhook.model_fields[key].default if delay is None else delay for key, delay in delays.items()},
        **({"secret": form["secret"]} if form["secret"].strip() else {}),
    }
