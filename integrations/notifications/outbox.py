"""What a notification says, fixed at the moment that it is about, and its row in the outbox.

JOINED: Noting what is to be sent, in the transaction in which it happens.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.conf import settings
from django.db import transaction

from handrail.wire import to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.runs import serializers as run_serializers
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.writer.observers import ObservedEvent, Observer
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.money import usd_text


@dataclass(frozen=True)
class Notice:
    event: str
    tenant: str
    page: str
    """Its path below the tenant's."""
    data: dict[str, Any]
    run_id: int | None = None
    once: str | None = None


def ask_notice(event: str, config: Config, ask: Ask, once: str | None = None) -> Notice:
    data = {"ask": run_serializers.serialize_ask(ask).model_dump(mode="json"), "metadata": ask.run.metadata}
    return Notice(event, config.slug, f"inbox/{ask.id}", data, ask.run_id, once)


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
    data = {"tenant": notice.tenant, "url": f"{settings.OWN_URL}/t/{notice.tenant}/{notice.page}", **notice.data}
    return Delivery(
        tenant_id=webhook.tenant_id,
        webhook_id=webhook.id,
        message_id=f"msg_{secrets.token_hex(16)}",
        event=notice.event,
        once=notice.once,
        run_id=notice.run_id,
        body=to_json({"type": notice.event, "timestamp": to_datetime(now_ms), "data": data}),
        due_at=now_ms,
        inserted_at=to_datetime(now_ms),
    )


def enqueue(deliveries: Sequence[Delivery]) -> None:
    """Inside the transaction that they are about. One whose `once` is taken is dropped."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=True)
    for tenant_id in {each.tenant_id for each in deliveries}:
        wake_sender(tenant_id)


def wake_sender(tenant_id: int) -> None:
    transaction.on_commit(lambda: pubsub.publish(pubsub.Changed(tenant_id, frozenset({"deliveries"}))))


_NAMES: dict[type[e.Event], str] = {
    e.WaitingForUser: "ask.opened",
    e.AskClosed: "ask.decided",
    e.RunCompleted: "run.completed",
    e.RunFailed: "run.failed",
    e.RunCancelled: "run.cancelled",
}


class OutboxObserver(Observer):
    def before_commit(self, observed: Sequence[ObservedEvent], now_ms: int) -> None:
        deliveries = []
        for each in observed:
            if (name := _NAMES.get(type(each.event))) and (webhooks := _wanting(each, name)):
                notice = _notice(each, name)
                deliveries += [build_delivery(webhook, notice, now_ms) for webhook in webhooks if notice]
        if deliveries:
            enqueue(deliveries)


def _wanting(observed: ObservedEvent, name: str) -> list[Webhook]:
    assert observed.state.run
    above = observed.state.run.origin.ancestors
    if above and name.startswith("run."):  # A child's end is its parent's business.
        return []
    agents = {observed.state.agent_id, *above[:1]}
    webhooks = (webhook for webhook in _webhooks_of(observed.config) if name in webhook.events)
    return [webhook for webhook in webhooks if not webhook.agent_ids or not agents.isdisjoint(webhook.agent_ids)]


def _webhooks_of(config: Config) -> list[Webhook]:
    if Webhook not in config.memo:
        config.memo[Webhook] = list(Webhook.objects.filter(tenant=config.tenant_id, enabled=True))
    webhooks: list[Webhook] = config.memo[Webhook]
    return webhooks


def _notice(observed: ObservedEvent, name: str) -> Notice | None:
    """None if a later command of the same batch has deleted the conversation."""
    if isinstance(observed.event, e.WaitingForUser | e.AskClosed):
        ask = Ask.objects.select_related("run__agent").filter(id=observed.event.ask_id).first()
        return ask_notice(name, observed.config, ask) if ask else None
    return next(iter(run_notices(name, observed.config, list(Run.objects.filter(id=observed.run_id)))), None)
