"""The metrics that Prometheus scrapes.

A node counts its own commits and events. All other metrics are read from the database at each scrape.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import Count, Min, Sum
from django.db.models.functions import Now
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from handrail_server.integrations.notifications.models import Delivery
from handrail_server.runs.engine.core.state import LIVE_STATES
from handrail_server.runs.models import Ask, Holder, Run, Task, Usage
from handrail_server.runs.tasks.queue import STALE
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.money import to_usd
from handrail_server.tenants.models import Tenant

REGISTRY = CollectorRegistry()
COMMIT_SECONDS = Histogram(
    "handrail_commit_duration_seconds",
    "How long the transactions of this node's writer take.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=REGISTRY,
)
EVENTS = Counter("handrail_events", "Events that this node has committed.", registry=REGISTRY)


class _DatabaseCollector(Collector):
    """The metrics that come from the database, and so are the same on every node.

    No label holds a name that a tenant can choose freely, so the number of series stays bounded.
    """

    def collect(self) -> Iterable[Metric]:
        return _Scrape().families()


class _Scrape:
    def __init__(self) -> None:
        self._now = clock.now()
        self._tenants = {tenant.id: tenant for tenant in Tenant.objects.all()}

    def families(self) -> Iterator[Metric]:
        # Filtering on all tenants lets the database use the indexes that start with the tenant, and skip ended rows.
        all_tenants = {"tenant__in": Tenant.objects.values("id")}
        queued = Task.objects.filter(holder_id=None, result=None).values_list("tenant_id", "kind")
        yield from self._waiting("queued_tasks", "calls that no worker has taken", queued, ("model", "tool"))
        asks = Ask.objects.filter(**all_tenants, status="open").values_list("tenant_id", "kind")
        yield from self._waiting("open_asks", "asks that wait for a person", asks, ("question", "approval"))
        held = Task.objects.filter(holder_id__isnull=False).exclude(holder_id=STALE).values_list("tenant_id", "kind")
        yield self._gauge("running_tasks", "Calls that workers have.", "kind", held.annotate(Count("id")))
        live = Run.objects.filter(**all_tenants, state__in=LIVE_STATES).values_list("tenant_id", "state")
        yield self._gauge("live_runs", "Runs that have not ended.", "state", live.annotate(Count("id")))
        workers = Holder.objects.filter(status=Holder.Status.CONNECTED, expires_at__gt=Now()).values_list("tenant_id")
        yield self._gauge("workers", "The tenant's own that are connected.", None, workers.annotate(Count("id")), [()])
        unsent = Delivery.objects.filter(status=Delivery.Status.PENDING).values_list("tenant_id").annotate(Count("id"))
        yield self._gauge("pending_deliveries", "Notifications that have yet to arrive.", None, unsent, [()])
        yield from self._spending()

    def _waiting(self, name: str, what: str, rows: Any, default_kinds: tuple[str, ...]) -> Iterator[Metric]:
        """Two gauges: how many things wait, and the age of the oldest. The `default_kinds` always appear."""
        groups: list[tuple[int, str, int, datetime]] = list(rows.annotate(Count("id"), Min("inserted_at")))
        zeros = [(kind,) for kind in default_kinds]
        yield self._gauge(name, f"The {what}.", "kind", [group[:3] for group in groups], zeros)
        ages = [(id, kind, max((self._now - oldest).total_seconds(), 0)) for id, kind, _, oldest in groups]
        yield self._gauge(f"{name}_oldest_age_seconds", f"The age of the oldest of the {what}.", "kind", ages, zeros)

    def _spending(self) -> Iterator[Metric]:
        month = Usage.objects.filter(
            tenant_id__in=Tenant.objects.values("id"), day__gte=self._now.date().replace(day=1)
        )
        sums = list(month.values_list("tenant_id").annotate(Sum("cost"), Sum("input_tokens"), Sum("output_tokens")))
        spend = CounterMetricFamily("handrail_spend_dollars", "Since the month began, in UTC.", labels=["tenant"])
        yield self._add_samples(spend, [(id, float(to_usd(int(cost)))) for id, cost, _, _ in sums], [()])
        tokens = CounterMetricFamily("handrail_tokens", "Since the month began, in UTC.", labels=["tenant", "type"])
        counts = [row for id, _, read, written in sums for row in ((id, "input", read), (id, "output", written))]
        yield self._add_samples(tokens, counts, [("input",), ("output",)])
        budgets = [
            (id, float(to_usd(cap))) for id, each in self._tenants.items() if (cap := each.spending_cap) is not None
        ]
        yield self._gauge("budget_dollars", "What the tenant may spend in a month.", None, budgets)

    def _gauge(
        self, name: str, help: str, label: str | None, rows: Iterable[Any], zeros: Iterable[tuple[str, ...]] = ()
    ) -> Metric:
        labels = ["tenant", label] if label else ["tenant"]
        return self._add_samples(GaugeMetricFamily(f"handrail_{name}", help, labels=labels), rows, zeros)

    def _add_samples(
        self, family: GaugeMetricFamily | CounterMetricFamily, rows: Iterable[Any], zeros: Iterable[tuple[str, ...]]
    ) -> Metric:
        """Adds samples to `family`. Each row is a tenant's id, the other labels, and the value.

        For every tenant, the label values in `zeros` get a sample of 0 if no row has them.
        """
        values = {(id, *labels): 0.0 for labels in zeros for id in self._tenants}
        for (id, *labels), value in (values | {tuple(row[:-1]): float(row[-1]) for row in rows}).items():
            if id in self._tenants:
                family.add_metric([self._tenants[id].slug, *labels], value)
        return family


REGISTRY.register(_DatabaseCollector())
ProcessCollector(registry=REGISTRY)
