"""Notifications: where they go, and what was sent."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import OuterRef, Subquery

from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.dashboard.views.faults import Faults
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.settings import editing
from handrail_server.dashboard.views.settings.frame import Secret, paged, settings_page
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.integrations.notifications import webhooks
from handrail_server.integrations.notifications.courier import KEPT_FOR
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.policies.wording import span
from handrail_server.tenants.clock import to_datetime
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Permission


class Kind(NamedTuple):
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
_WAITS = ("remind_after", "blocked_after")


def notifications(visit: Visit) -> Page:
    latest = Delivery.objects.filter(webhook=OuterRef("id")).order_by("-id")
    rows = webhooks.list_webhooks(visit.actor).annotate(
        **{f"last_{name}": Subquery(latest.values(name)[:1]) for name in ("status", "tries", "inserted_at")}
    )
    context = {"rows": [(row, KINDS[row.kind]) for row in rows]}
    return settings_page(visit, "notifications", "Notifications", context, "settings/notification_list.html")


def log(visit: Visit, id: int) -> Page:
    webhook, page = webhooks.get_webhook(visit.actor, id), paged(visit, webhooks.list_deliveries(visit.actor, id))
    for row in page:
        row.next_at = to_datetime(row.due_at)
        row.history = [each | {"at": datetime.fromisoformat(each["at"])} for each in reversed(row.attempts)]
    context = {"tab": "notifications", "webhook": webhook, "kind": KINDS[webhook.kind], "deliveries": page}
    context["kept_days"] = KEPT_FOR.days
    return Page("settings/deliveries.html", webhook.name, "settings", context, ("settings/delivery_list.html",))


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)
    kind = _kind(visit, webhook)
    written = webhooks.as_written(webhook) if webhook else WrittenWebhook.model_construct(name="")
    draft = editing.draft_of(visit, _texts(written))
    agents = editing.agent_options(visit, *written.agent_ids)
    context = {
        "draft": draft,
        "webhook": webhook,
        "kinds": KINDS,
        "kind_key": kind,
        "kind": KINDS[kind],
        "events": [(name, label, draft.values.get(name)) for name, label in EVENTS.items()],
        "agents": [(f"agent_{id}", name, draft.values.get(f"agent_{id}")) for id, name in agents],
        "back_url": visit.url("notification", id) if id else visit.url("notifications"),
    }
    return Page("settings/notification.html", webhook.name if webhook else "Add a notification", "settings", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)

    def store() -> Done | Again:
        data = _data(form) | {"kind": _kind(visit, webhook)}
        if id is not None:
            webhooks.update_webhook(visit.actor, id, data)
            return Done(visit.url("notification", id), "Saved.")
        created, secret = webhooks.create_webhook(visit.actor, data)
        return _showing(visit, created, secret) if secret else Done(visit.url("notification", created.id), "Added.")

    return editing.submit(visit, form, _texts(webhooks.as_written(webhook)) if webhook else None, "secret", store)


def rotate(visit: Visit, form: Form, id: int) -> Again:
    return _showing(visit, *webhooks.rotate_secret(visit.actor, id))


def send(visit: Visit, form: Form, id: int, delivery_id: int | None = None) -> Done:
    try:
        webhooks.send_again(visit.actor, id, delivery_id) if delivery_id else webhooks.send_test(visit.actor, id)
    except Conflict as refusal:
        return Done(visit.url("notification", id), refusal.message, failed=True)
    return Done(visit.url("notification", id))


def delete(visit: Visit, form: Form, id: int) -> Done:
    return Done(visit.url("notifications"), f"Deleted {webhooks.delete_webhook(visit.actor, id).name}.")


def _showing(visit: Visit, webhook: Webhook, secret: str) -> Again:
    shown = Secret("Copy the signing secret", "Your receiver checks each delivery with it. It is shown once.", secret)
    return Again(visit.url("notification", webhook.id), Draft("secret", result=shown))


def _kind(visit: Visit, webhook: Webhook | None) -> str:
    return webhook.kind if webhook else kind if (kind := visit.query.get("kind", "")) in KINDS else "slack"


def _texts(written: WrittenWebhook) -> dict[str, str]:
    texts = editing.texts_of(written.model_dump(include={"name", "url", "enabled"}))
    texts |= {"recipients": ", ".join(written.recipients), **{key: span(getattr(written, key)) for key in _WAITS}}
    texts |= {name: "on" if name in written.events else "" for name in EVENTS}
    return texts | {f"agent_{id}": "on" for id in written.agent_ids}


def _data(form: Form) -> dict[str, Any]:
    faults = Faults()
    waits = {key: faults.read(numbers.seconds, key, form[key]) for key in _WAITS}
    faults.refuse()
    if not (events := [name for name in EVENTS if form[name]]):
        raise Invalid.field("events", "Tick at least one event.")
    return {
        "name": form["name"],
        "url": form["url"].strip() or None,
        "recipients": re.findall(r"[^\s,;]+", form["recipients"]),
        "events": events,
        "agent_ids": [number_or_zero(key.removeprefix("agent_")) for key in form if key.startswith("agent_")],
        "enabled": form["enabled"] != "off",
        **{key: WrittenWebhook.model_fields[key].default if wait is None else wait for key, wait in waits.items()},
        **({"secret": form["secret"]} if form["secret"].strip() else {}),
    }
