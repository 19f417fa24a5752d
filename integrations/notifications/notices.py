"""What a notification says, fixed at the moment that it is about, and its row in the outbox."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.conf import settings
from django.db import transaction

from handrail.wire import to_json
from handrail_server.agents.config import Config
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.runs import shown
from handrail_server.runs.models import Ask, Run
from handrail_server.tenants import hints
from handrail_server.tenants.clock import to_datetime
from handrail_server.tenants.money import usd_text


@dataclass(frozen=True)
class Notice:
    event: str
    tenant: str
    page: str
    """Its path below the tenant's."""
    data: dict[str, Any]
    run_id: int | None = None
    once: str | None = None


def about_ask(event: str, config: Config, ask: Ask, once: str | None = None) -> Notice:
    data = {"ask": shown.show_ask(ask).model_dump(mode="json"), "metadata": ask.run.metadata}
    return Notice(event, config.slug, f"inbox/{ask.id}", data, ask.run_id, once)


def about_runs(event: str, config: Config, runs: Sequence[Run]) -> list[Notice]:
    return [
        Notice(
            event, config.slug, f"runs/{run.id}", {"run": run.model_dump(mode="json"), "metadata": run.metadata}, run.id
        )
        for run in shown.show_runs(config.tenant_id, runs)
    ]


def about_budget(config: Config, month: date, monthly: int, spent: int) -> Notice:
    budget = {"month": f"{month:%Y-%m}", "monthly_usd": usd_text(monthly), "spent_usd": usd_text(spent)}
    return Notice("budget.warning", config.slug, "usage", {"budget": budget}, once=f"budget:{month:%Y-%m}:{monthly}")


def about_a_test(slug: str) -> Notice:
    return Notice("test", slug, "settings/notifications", {})


def delivery(webhook: Webhook, notice: Notice, now_ms: int) -> Delivery:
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


def post(deliveries: Sequence[Delivery]) -> None:
    """Inside the transaction that they are about. One whose `once` is taken is dropped."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=True)
    for tenant_id in {each.tenant_id for each in deliveries}:
        wake_courier(tenant_id)


def wake_courier(tenant_id: int) -> None:
    transaction.on_commit(lambda: hints.send(hints.Changed(tenant_id, frozenset({"deliveries"}))))
