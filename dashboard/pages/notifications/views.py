"""The Notifications tab of Settings: the list, the editor, and each notification's log of deliveries."""

from datetime import datetime

from django.db.models import OuterRef, Subquery

from handrail_server.dashboard.pages.base.forms import editors
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.notifications.forms import EVENTS, KINDS, form_values, read_notification
from handrail_server.dashboard.pages.settings.presenters import OneTimeSecret, settings_page
from handrail_server.integrations.notifications import webhooks
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.integrations.notifications.sender import KEPT_FOR
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.roles import Permission


def notification_list(visit: Visit) -> Page:
    latest = Delivery.objects.filter(webhook=OuterRef("id")).order_by("-id")
    rows = webhooks.list_webhooks(visit.actor).annotate(
        **{f"last_{name}": Subquery(latest.values(name)[:1]) for name in ("status", "tries", "inserted_at")}
    )
    context = {"rows": [(row, KINDS[row.kind]) for row in rows]}
    return settings_page(
        visit, "notifications/page.html", "notifications", "Notifications", context, "notifications/list.html"
    )


def delivery_log(visit: Visit, id: int) -> Page:
    webhook, page = webhooks.get_webhook(visit.actor, id), visit.paginate(webhooks.list_deliveries(visit.actor, id))
    for row in page:
        row.next_at = to_datetime(row.due_at)
        row.history = [each | {"at": datetime.fromisoformat(each["at"])} for each in reversed(row.attempts)]
    context = {"tab": "notifications", "webhook": webhook, "kind": KINDS[webhook.kind], "deliveries": page}
    context["kept_days"] = KEPT_FOR.days
    return Page(
        "notifications/deliveries.html", webhook.name, "settings", context, ("notifications/delivery_list.html",)
    )


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)
    kind = _kind(visit, webhook)
    written = webhooks.as_written(webhook) if webhook else WrittenWebhook.model_construct(name="")
    draft = editors.current_draft(visit, form_values(written))
    agents = editors.agent_options(visit, *written.agent_ids)
    context = {
        "draft": draft,
        "webhook": webhook,
        "kinds": KINDS,
        "kind_key": kind,
        "kind": KINDS[kind],
        "events": [(name, label, draft.values.get(name)) for name, label in EVENTS.items()],
        "agents": [(f"agent_{id}", name, draft.values.get(f"agent_{id}")) for id, name in agents],
        "cancel_url": visit.url("notification", id) if id else visit.url("notifications"),
    }
    return Page("notifications/editor.html", webhook.name if webhook else "Add a notification", "settings", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)

    def store() -> Redirect | Redisplay:
        data = read_notification(form) | {"kind": _kind(visit, webhook)}
        if id is not None:
            webhooks.update_webhook(visit.actor, id, data)
            return Redirect(visit.url("notification", id), "Saved.")
        created, secret = webhooks.create_webhook(visit.actor, data)
        return (
            _show_secret(visit, created, secret)
            if secret
            else Redirect(visit.url("notification", created.id), "Added.")
        )

    return editors.submit(visit, form, form_values(webhooks.as_written(webhook)) if webhook else None, "secret", store)


def rotate(visit: Visit, form: Form, id: int) -> Redisplay:
    return _show_secret(visit, *webhooks.rotate_secret(visit.actor, id))


def send(visit: Visit, form: Form, id: int, delivery_id: int | None = None) -> Redirect:
    """Sends a delivery again or, without its id, sends a test."""
    try:
        if delivery_id:
            webhooks.send_again(visit.actor, id, delivery_id)
        else:
            webhooks.send_test(visit.actor, id)
    except Conflict as error:
        return Redirect(visit.url("notification", id), error.message, failed=True)
    return Redirect(visit.url("notification", id))


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("notifications"), f"Deleted {webhooks.delete_webhook(visit.actor, id).name}.")


def _show_secret(visit: Visit, webhook: Webhook, secret: str) -> Redisplay:
    shown = OneTimeSecret(
        "Copy the signing secret", "Your receiver uses it to verify each delivery. It is shown only once.", secret
    )
    return Redisplay(visit.url("notification", webhook.id), Draft("secret", result=shown))


def _kind(visit: Visit, webhook: Webhook | None) -> str:
    return webhook.kind if webhook else kind if (kind := visit.query.get("kind", "")) in KINDS else "slack"
