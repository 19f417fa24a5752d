"""Notifications that no event triggers: an ask stays open, a run stays blocked, or a budget is nearly spent.

The sender calls `queue_reminders` periodically. The conditions are read from the database, so none is missed after a
restart. Each notification has a deduplication key, so none is sent twice.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import CharField, Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.integrations.notifications import outbox
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.outbox import Notice
from handrail_server.runs.background import log_and_continue
from handrail_server.runs.models import Ask, Run, Task
from handrail_server.runs.queries import status as status_queries
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants.base.clock import to_datetime

_BATCH_SIZE = 200
_WARN_AT_PERCENT = 80
_COMMIT_DELAY = timedelta(minutes=1)
"""An ask gets its id before it is committed. After this long, no ask with a lower id can still appear."""


def queue_reminders(now_ms: int) -> None:
    now = to_datetime(now_ms)
    checks = {"ask.reminder": _overdue_asks, "run.blocked": _blocked_runs, "budget.warning": _budget_warning}
    for webhook in Webhook.objects.filter(enabled=True, tenant__suspended_at=None):
        if wanted := [check for event, check in checks.items() if event in webhook.events]:
            with log_and_continue(f"check what notification {webhook.id} is due"):
                config = current_config(webhook.tenant_id)
                if found := [notice for check in wanted for notice in check(webhook, config, now)]:
                    with transaction.atomic():
                        outbox.enqueue([outbox.build_delivery(webhook, notice, now_ms) for notice in found])


def _overdue_asks(webhook: Webhook, config: Config, now: datetime) -> Iterator[Notice]:
    due = now - timedelta(seconds=webhook.remind_after)
    asks = Ask.objects.filter(tenant=webhook.tenant_id, status="open", id__gt=webhook.reminded_through)
    if not (overdue := asks.filter(inserted_at__lte=due)).exists():
        return
    unsent = overdue.filter(_not_yet_sent(webhook, Value("reminder:"), OuterRef("id")), run__in=_covered_runs(webhook))
    found = list(unsent.select_related("run__agent").order_by("id")[:_BATCH_SIZE])
    yield from (outbox.ask_notice("ask.reminder", config, ask, f"reminder:{ask.id}") for ask in found)
    if not found and (last := overdue.filter(inserted_at__lte=due - _COMMIT_DELAY).order_by("id").last()):
        Webhook.objects.filter(id=webhook.id).update(reminded_through=last.id)


def _blocked_runs(webhook: Webhook, config: Config, now: datetime) -> Iterator[Notice]:
    if not Run.objects.filter(tenant=webhook.tenant_id, state="running").exists():
        return
    stuck = status_queries.blocked_tasks(config.tenant_id).filter(
        inserted_at__lte=now - timedelta(seconds=webhook.blocked_after)
    )
    unsent = _not_yet_sent(webhook, Value("blocked:"), OuterRef("id"), Value(":"), OuterRef("step"))
    runs = list(_covered_runs(webhook).filter(unsent, state="running", id__in=stuck.values("run_id"))[:_BATCH_SIZE])
    for run, notice in zip(runs, outbox.run_notices("run.blocked", config, runs), strict=True):
        if notice.data["run"]["blocked_on"]:
            yield replace(notice, once=f"blocked:{run.id}:{run.step}")


def _budget_warning(webhook: Webhook, config: Config, now: datetime) -> Iterator[Notice]:
    if (monthly := config.monthly_budget) is None:
        return
    spent = usage_queries.spent_this_month(config.tenant_id)
    # A call reserves its highest possible cost, so the budget can block runs long before 80% is spent.
    of_runs = Task.objects.filter(tenant_id=config.tenant_id, holder_id=None, run_id__isnull=False)
    held_up = of_runs.filter(reserved__gt=max(monthly - spent, 0))
    if (spent and spent * 100 >= monthly * _WARN_AT_PERCENT) or held_up.exists():
        notice = outbox.budget_notice(config, now.date(), monthly, spent)
        if not webhook.deliveries.filter(once=notice.once).exists():
            yield notice


def _not_yet_sent(webhook: Webhook, *key: Value | OuterRef) -> Q:
    """A filter for rows that have no delivery yet. The parts of `key` are joined to make the deduplication key."""
    return ~Q(Exists(Delivery.objects.filter(webhook=webhook, once=Concat(*key, output_field=CharField()))))


def _covered_runs(webhook: Webhook) -> QuerySet[Run]:
    """The runs that the destination covers: those of its agents, and their sub-agents' runs."""
    runs = Run.objects.filter(tenant=webhook.tenant_id)
    if not webhook.agent_ids:
        return runs
    roots = Run.objects.filter(id=OuterRef("root_run_id"), agent__in=webhook.agent_ids)
    return runs.filter(Q(agent__in=webhook.agent_ids) | Exists(roots))
