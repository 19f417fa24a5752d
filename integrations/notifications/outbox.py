"""The transactional outbox: a notification is stored in the same transaction as the event that it reports.

So a notification is never lost, and never sent for something that was rolled back. Its body is fixed at that moment.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.conf import settings

from handrail.wire import to_json
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.integrations.notifications.models import SLACK_APP, UPDATE, Delivery, SlackMessage, Webhook
from handrail_server.runs import serializers as run_serializers
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.queries.ask_progress import progress_of
from handrail_server.runs.writer.observers import ObservedEvent, Observer
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.money import usd_text

_EVENT_NAMES: dict[type[e.Event], str] = {
    e.WaitingForUser: "ask.opened",
    e.AskClosed: "ask.decided",
    e.RunCompleted: "run.completed",
    e.RunFailed: "run.failed",
    e.RunCancelled: "run.cancelled",
}
_ASK_CHANGES = (e.AskClosed, e.CallPartlyApproved)
_EVENTS_WITH_BUTTONS = ("ask.opened", "ask.reminder", UPDATE)


@dataclass(frozen=True)
class Notice:
    """The content of a notification, before it is addressed to a destination."""

    event: str
    tenant: str
    page: str
    """The path of the dashboard page to link to, relative to the tenant's URL."""
    data: dict[str, Any]
    run_id: int | None = None
    once: str | None = None
    """The deduplication key. See `Delivery.once`."""
    ask_id: int | None = None


def ask_notice(event: str, config: Config, ask: Ask, once: str | None = None) -> Notice:
    shown = run_serializers.serialize_ask(ask, progress_of([ask], config)[ask.id], with_names=True)
    data = {"ask": shown.model_dump(mode="json"), "metadata": ask.run.metadata}
    return Notice(event, config.slug, f"inbox/{ask.id}", data, ask.run_id, once, ask.id)


def update_notice(slug: str, run_id: int, ask_id: int) -> Notice:
    """Brings a Slack app's messages about an ask up to date."""
    return Notice(UPDATE, slug, f"inbox/{ask_id}", {}, run_id, ask_id=ask_id)


def apps_showing(run_id: int, ask_id: int) -> set[int]:
    """The ids of the Slack apps that have posted about an ask, or are about to."""
    posts, messages = (
        table.objects.filter(run_id=run_id, ask_id=ask_id).values_list("webhook_id", flat=True)
        for table in (Delivery, SlackMessage)
    )
    return {*posts, *messages}


def run_notices(event: str, config: Config, runs: Sequence[Run]) -> list[Notice]:
    return [
        Notice(
            event, config.slug, f"runs/{run.id}", {"run": run.model_dump(mode="json"), "metadata": run.metadata}, run.id
        )
        for run in run_serializers.serialize_runs(config.tenant_id, runs)
    ]


def budget_notice(config: Config, month: date, monthly: int, spent: int) -> Notice:
    budget = {"month": f"{month:%Y-%m}", "monthly_usd": usd_text(monthly), "spent_usd": usd_text(spent)}
    return Notice("budget.warning", config.slug, "usage", {"budget": budget}, once=f"budget:{month:%Y-%m}:{monthly}")


def notice_for_test(slug: str) -> Notice:
    return Notice("test", slug, "settings/notifications", {})


def build_delivery(webhook: Webhook, notice: Notice, now_ms: int) -> Delivery:
    """An unsaved row that sends the notice to one destination."""
    data = {"tenant": notice.tenant, "url": f"{settings.OWN_URL}/t/{notice.tenant}/{notice.page}", **notice.data}
    return Delivery(
        tenant_id=webhook.tenant_id,
        webhook_id=webhook.id,
        message_id=f"msg_{secrets.token_hex(16)}",
        event=notice.event,
        once=notice.once,
        run_id=notice.run_id,
        ask_id=notice.ask_id if webhook.kind == SLACK_APP and notice.event in _EVENTS_WITH_BUTTONS else None,
        body=to_json({"type": notice.event, "timestamp": to_datetime(now_ms), "data": data}),
        due_at=now_ms,
        inserted_at=to_datetime(now_ms),
    )


def enqueue(deliveries: Sequence[Delivery]) -> None:
    """Stores deliveries, except those whose `once` key is already used. Call it in the transaction that they report."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=True)
    for tenant_id in {each.tenant_id for each in deliveries}:
        wake_sender(tenant_id)


def wake_sender(tenant_id: int) -> None:
    """After the commit, tells the sender to look for due deliveries without waiting for its next poll."""
    pubsub.announce(tenant_id, "deliveries")


class OutboxObserver(Observer):
    """Adds deliveries to each of the writer's transactions, for the events that some destination wants."""

    def before_commit(self, observed: Sequence[ObservedEvent], now_ms: int) -> None:
        deliveries = []
        for each in observed:
            if (name := _EVENT_NAMES.get(type(each.event))) and (webhooks := _subscribed_webhooks(each, name)):
                notice = _event_notice(each, name)
                deliveries += [build_delivery(webhook, notice, now_ms) for webhook in webhooks if notice]
            if isinstance(each.event, _ASK_CHANGES) and (apps := _slack_apps(each.config)):
                showing = apps_showing(each.run_id, each.event.ask_id)
                update = update_notice(each.config.slug, each.run_id, each.event.ask_id)
                deliveries += [build_delivery(app, update, now_ms) for app in apps if app.id in showing]
        if deliveries:
            enqueue(deliveries)


def _subscribed_webhooks(observed: ObservedEvent, name: str) -> list[Webhook]:
    assert observed.state.run
    ancestors = observed.state.run.origin.ancestors
    if ancestors and name.startswith("run."):  # The end of a sub-agent's run is reported only to its parent.
        return []
    agents = {observed.state.agent_id, *ancestors[:1]}  # The run's own agent, and the agent of its root run.
    webhooks = (webhook for webhook in _enabled_webhooks(observed.config) if name in webhook.events)
    return [webhook for webhook in webhooks if not webhook.agent_ids or not agents.isdisjoint(webhook.agent_ids)]


@cached_per_config
def _enabled_webhooks(config: Config) -> list[Webhook]:
    return list(Webhook.objects.filter(tenant=config.tenant_id, enabled=True))


@cached_per_config
def _slack_apps(config: Config) -> list[Webhook]:
    """Includes those that are switched off, so that their messages catch up when they are switched on again."""
    return list(Webhook.objects.filter(tenant=config.tenant_id, kind=SLACK_APP))


def _event_notice(observed: ObservedEvent, name: str) -> Notice | None:
    """None if a later command in the same batch has deleted the conversation."""
    if isinstance(observed.event, e.WaitingForUser | e.AskClosed):
        ask = Ask.objects.select_related("run__agent").filter(id=observed.event.ask_id).first()
        return ask_notice(name, observed.config, ask) if ask else None
    return next(iter(run_notices(name, observed.config, list(Run.objects.filter(id=observed.run_id)))), None)
