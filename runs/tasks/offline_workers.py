"""Remembers workers that have stopped, so that a person can see which one is missing, and what it served.

A worker is recorded when its ended lease is deleted. Nothing that hands out tasks reads or writes these records.
"""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from handrail_server.runs.models import Holder, OfflineWorker
from handrail_server.tenants.models import Tenant

MAX_KEPT = 50
"""For each tenant, and for the installation's shared workers."""
KEPT_FOR = timedelta(days=30)


def retire(holders: QuerySet[Holder]) -> set[int | None]:
    """Deletes the holders, and records their workers as offline. Returns those workers' tenants, or None if shared."""
    lease = timedelta(seconds=settings.LEASE_SECONDS)
    with transaction.atomic():
        ended = list(holders)
        # A process that serves nothing has joined only to hand in its last results.
        workers = [each for each in ended if not each.is_hosted and (each.tools or each.serves_models)]
        OfflineWorker.objects.bulk_create(
            OfflineWorker(
                tenant_id=each.tenant_id,
                worker_id=each.worker_id,
                serves_models=each.serves_models,
                model_names=each.model_names,
                tools=each.tools,
                last_seen_at=each.expires_at - lease,
            )
            for each in workers
        )
        Holder.objects.filter(id__in=[each.id for each in ended]).delete()
    tenant_ids = {each.tenant_id for each in workers}
    for tenant_id in tenant_ids:
        _trim(tenant_id)
    return tenant_ids


def of_tenant(tenant_id: int | None) -> QuerySet[OfflineWorker]:
    """The tenant's offline workers, or with None the shared ones, latest first. One that is back is left out."""
    back = Holder.objects.filter(tenant=tenant_id, is_hosted=False).values("worker_id")
    return OfflineWorker.objects.filter(tenant=tenant_id).exclude(worker_id__in=back).order_by("-last_seen_at", "-id")


def delete_old() -> None:
    """Also deletes any worker that was recorded just while its tenant was being deleted."""
    is_orphan = ~Q(tenant=None) & ~Exists(Tenant.objects.filter(id=OuterRef("tenant_id")))
    OfflineWorker.objects.filter(Q(last_seen_at__lt=timezone.now() - KEPT_FOR) | is_orphan).delete()


def _trim(tenant_id: int | None) -> None:
    """Keeps each worker's latest record, and MAX_KEPT in all.

    By default a worker has a new id at each start. So the first to go are those that served the same as many later
    ones. A worker that keeps crashing then can't push out the only record of another.
    """
    rows = OfflineWorker.objects.filter(tenant=tenant_id)
    worker_ids = list(rows.values_list("worker_id", flat=True))
    if len(set(worker_ids)) == len(worker_ids) <= MAX_KEPT:
        return
    superseded = rows.annotate(rank=_rank_among("worker_id")).filter(rank__gt=1)
    rows.filter(id__in=list(superseded.values_list("id", flat=True))).delete()
    ranked = rows.annotate(rank=_rank_among("tools", "model_names", "serves_models")).order_by("rank", "-last_seen_at")
    rows.filter(id__in=list(ranked.values_list("id", flat=True)[MAX_KEPT:])).delete()


def _rank_among(*same: str) -> Window:
    """1 for the latest of the records that have the same values in these columns, 2 for the one before, and so on."""
    return Window(RowNumber(), partition_by=same, order_by=("-last_seen_at", "-id"))
