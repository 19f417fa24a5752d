"""The Notifications tab of Settings: the list, the editor, and each notification's log of deliveries."""

import json
from datetime import datetime

from django.conf import settings
from django.db.models import OuterRef, Subquery
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.notifications.forms import KINDS, NotificationForm
from handrail_server.dashboard.pages.settings.presenters import OneTimeSecret, settings_page
from handrail_server.integrations.notifications import webhooks
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.slack.manifest import app_manifest, creation_url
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
    context["kept_days"] = Delivery.KEPT_FOR.days
    is_off = "" if webhook.enabled else "This notification is switched off, so nothing is sent to it."
    context["cannot_send"] = visit.disabled_reason(Permission.ADMINISTER) or is_off
    return Page(
        "notifications/deliveries.html", webhook.name, "settings", context, ("notifications/delivery_list.html",)
    )


def editor(visit: Visit, id: int | None = None) -> Page:
    """A notification's page also opens in a suspended tenant, so that its admins can delete it."""
    visit.actor.require(Permission.ADMINISTER if id is None else Permission.INSPECT)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)
    manifest = app_manifest(visit.actor)
    context = {
        "form": visit.submitted_as(NotificationForm) or NotificationForm(visit, webhook),
        "webhook": webhook,
        "kinds": KINDS,
        "can_send_mail": settings.MAIL_SERVER is not None,
        "slack_manifest": json.dumps(manifest, indent=2),
        "slack_creation_url": creation_url(manifest),
        "slack_can_reach_us": settings.PUBLIC_URL.startswith("https:"),
        "cancel_url": visit.url("notification", id) if id else visit.url("notifications"),
    }
    return Page("notifications/editor.html", webhook.name if webhook else "Add a notification", "settings", context)


def save(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    webhook = None if id is None else webhooks.get_webhook(visit.actor, id)
    with submitting(NotificationForm(visit, webhook, posted), visit.here()) as changes:
        if id is not None:
            webhooks.update_webhook(visit.actor, id, changes)
            return Redirect(visit.url("notification", id), "Saved.")
        created, secret = webhooks.create_webhook(visit.actor, changes)
    return _show_secret(visit, created, secret) if secret else Redirect(visit.url("notification", created.id), "Added.")


def rotate(visit: Visit, posted: QueryDict, id: int) -> Redisplay:
    return _show_secret(visit, *webhooks.rotate_secret(visit.actor, id))


def send(visit: Visit, posted: QueryDict, id: int, delivery_id: int | None = None) -> Redirect:
    """Sends a delivery again or, without its id, sends a test."""
    try:
        if delivery_id:
            webhooks.send_again(visit.actor, id, delivery_id)
        else:
            webhooks.send_test(visit.actor, id)
    except Conflict as error:
        return Redirect(visit.url("notification", id), error.message, failed=True)
    return Redirect(visit.url("notification", id))


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    return Redirect(visit.url("notifications"), f"Deleted {webhooks.delete_webhook(visit.actor, id).name}.")


def _show_secret(visit: Visit, webhook: Webhook, secret: str) -> Redisplay:
    shown = OneTimeSecret(
        "Copy the signing secret", "Your receiver uses it to verify each delivery. It is shown only once.", secret
    )
    return Redisplay(visit.url("notification", webhook.id), result=shown)
