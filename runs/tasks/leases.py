"""Leases on tasks. A worker process has one lease for all of its tasks: its row of `Holder`.

A *holder* is therefore a worker process, as the database knows it.

Leases use the database's clock, so the clocks of nodes need not agree.
"""

import secrets
from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from handrail.wire import Join
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.events import LossCause
from handrail_server.runs.models import Holder, Task
from handrail_server.runs.tasks import offline_workers
from handrail_server.runs.tasks.queue import STALE, Pool
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.clock import lease_end

Status = Holder.Status
LIVE = (Status.CONNECTED, Status.DROPPED)
"""The statuses of a holder that still has its tasks."""


class OutdatedJoin(Exception):
    """The process has joined again since it sent this join, so this join's list of tasks is out of date."""


def _unlocked(holders: QuerySet[Holder]) -> QuerySet[Holder]:
    """Skips holders that a join has locked. That node may be frozen, and waiting would let other leases expire."""
    if not bulk.on_postgres():
        return holders
    sql, values = holders.values("id").query.sql_with_params()
    return Holder.objects.filter(id__in=RawSQL(f"{sql} FOR UPDATE SKIP LOCKED", values))


def join(pool: Pool, worker: Join, socket_id: str) -> str:
    """Resumes the process's lease, or creates one if it has none. Returns the holder's id. Call it in a transaction.

    Any other process with the same worker id is replaced.
    """
    pool_columns = {"tenant_id": pool if isinstance(pool, int) else None, "is_hosted": pool == "hosted"}
    same_worker_id = Holder.objects.filter(**pool_columns, worker_id=worker.worker_id, status__in=LIVE)
    earlier = same_worker_id.filter(instance_id=worker.instance_id).select_for_update().first()
    if earlier and worker.instance_id and worker.attempt < earlier.attempt:
        raise OutdatedJoin
    holder_id = earlier.id if earlier and worker.instance_id else secrets.token_hex(12)
    replaced = same_worker_id.exclude(id=holder_id)
    if pool == "hosted":
        replaced.update(status=Status.GONE)  # A node starts a hosted worker only after the last one has died.
    else:
        replaced.filter(status=Status.CONNECTED).update(status=Status.DROPPED, socket_id="")
    Holder.objects.update_or_create(
        id=holder_id,
        defaults={
            **pool_columns,
            "worker_id": worker.worker_id,
            "instance_id": worker.instance_id,
            "attempt": worker.attempt,
            "socket_id": socket_id,
            "serves_models": "llm" in worker.capabilities,
            "model_names": worker.models,
            "tools": [tool.name for tool in worker.tools],
            "status": Status.CONNECTED,
            "expires_at": lease_end(),
        },
    )
    return holder_id


def leave(socket_id: str, *, may_rejoin: bool) -> None:
    """Records that a socket has closed. A worker that may rejoin keeps its tasks for one more lease."""
    status = Status.DROPPED if may_rejoin else Status.GONE
    Holder.objects.filter(socket_id=socket_id, status=Status.CONNECTED).update(status=status, expires_at=lease_end())


def renew(socket_ids: Collection[str]) -> None:
    """Extends the leases of these sockets."""
    if socket_ids:
        connected = Holder.objects.filter(socket_id__in=socket_ids, status=Status.CONNECTED)
        _unlocked(connected).update(expires_at=lease_end())


def tasks_by_socket(socket_ids: Collection[str]) -> dict[str, set[str]]:
    """The ids of the tasks held by each of these sockets that still has a lease."""
    # One statement, so that no task is listed under a socket that a rejoin has just replaced.
    rows = bulk.query_in(
        "SELECT h.socket_id, t.id FROM runs_holder h LEFT JOIN runs_task t ON t.holder_id = h.id "
        "WHERE h.status = 'connected' AND h.socket_id IN (...)",
        socket_ids,
    )
    held: dict[str, set[str]] = {socket_id: set() for socket_id, _ in rows}
    for socket_id, task_id in rows:
        if task_id:
            held[socket_id].add(task_id)
    return held


def was_replaced(holder_id: str) -> bool:
    """Whether another process has joined with this holder's worker id."""
    return Holder.objects.filter(id=holder_id, socket_id="").exists()


def end_hosted_leases(worker_id: str | None = None) -> None:
    """Ends the lease of one hosted worker, or of all, at once. Call it when their node is known to have stopped."""
    hosted = Holder.objects.filter(is_hosted=True, status__in=LIVE)
    (hosted.filter(worker_id=worker_id) if worker_id else hosted).update(status=Status.STRANDED)


def expire(*, hosted_only: bool) -> None:
    """Ends the leases whose time has run out."""
    overdue = Holder.objects.filter(Q(is_hosted=True) if hosted_only else Q(), status__in=LIVE, expires_at__lt=Now())
    if overdue.exists():
        _unlocked(overdue.filter(status=Status.DROPPED)).update(status=Status.GONE)
        _unlocked(overdue.filter(status=Status.CONNECTED)).update(status=Status.STRANDED)


def lost_holders() -> dict[str, LossCause]:
    """The holders whose tasks are lost, each with the cause. Also retires ended holders that have no tasks left."""
    if bulk.query("SELECT 1 FROM runs_holder WHERE status IN ('gone', 'stranded') LIMIT 1"):
        idle = Holder.objects.exclude(status__in=LIVE).filter(~Exists(Task.objects.filter(holder_id=OuterRef("id"))))
        for tenant_id in offline_workers.retire(_unlocked(idle)):
            pubsub.publish(pubsub.Changed(tenant_id or pubsub.EVERY_TENANT, frozenset({"tasks"})))
    # The query starts from the tasks, because a node that was frozen may write a task for a holder that is deleted.
    rows = bulk.query(
        "SELECT DISTINCT t.holder_id, h.status FROM runs_task t LEFT JOIN runs_holder h ON h.id = t.holder_id "
        "WHERE t.holder_id IS NOT NULL AND (h.id IS NULL OR h.status IN ('gone', 'stranded'))"
    )
    return {id: "unsent" if id == STALE else "worker" if status == Status.GONE else "node" for id, status in rows}


def connected(tenant_id: int) -> QuerySet[Holder]:
    """The connected workers that can serve the tenant, on any node."""
    return Holder.objects.filter(Q(tenant=tenant_id) | Q(tenant=None), status=Status.CONNECTED, expires_at__gt=Now())
