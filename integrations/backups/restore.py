"""Restores a backup into an empty installation.

The original installation kept running after the backup was taken. So something that is pending in the backup may in
fact have happened. The restore keeps such things from silently happening twice: tool calls count as lost, open
approvals get a warning, overdue schedules are skipped, and sessions and one-time links are deleted.
"""

import sqlite3
from dataclasses import dataclass
from datetime import datetime

from django.contrib.sessions.models import Session
from django.db.models import Max, TextField, Value
from django.db.models.functions import Concat

from handrail_server.integrations.backups import backup_file, databases
from handrail_server.integrations.backups.loading import Progress, load_from
from handrail_server.integrations.triggers import cron
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.runs.completions.models import Completion
from handrail_server.runs.models import Ask, Conversation, Holder, Run, Task
from handrail_server.runs.tasks import offline_workers
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.base import clock
from handrail_server.tenants.models import Invitation, PasswordReset, SignInLink, Tenant, UserToken
from handrail_server.tenants.roles import Owner

_MISSING_HOLDER = "restored"
"""A `holder_id` that matches no worker's lease. Such tasks count as lost with their node, not with their worker."""
_APPROVAL_WARNING = ". This ask was restored from a backup, so the call may have been approved and made since"
_SKIPPED_IDS = dict.fromkeys((model._meta.db_table for model in (Ask, Conversation, Run)), 1_000_000)
"""How many ids to skip in these tables.

Programs and links may still use ids from after the backup. They must not approve or read a new row that got the same
id.
"""


@dataclass(frozen=True)
class Restored:
    taken_at: datetime
    rows: int
    lost_calls: int


def restore(owner: Owner, backup: sqlite3.Connection, progress: Progress, *, suspend: bool = False) -> Restored:
    """Restores in one transaction.

    With `suspend`, every tenant is suspended, so nothing runs until an owner resumes it.
    """
    taken_at = backup_file.taken_at(backup)
    with databases.migrated(backup, "The backup") as file, load_from(file, progress, _SKIPPED_IDS) as rows:
        offline_workers.retire(Holder.objects.all())
        # This includes queued tasks, since a worker may have taken one just after the backup.
        lost_calls = Task.objects.filter(kind="tool").update(holder_id=_MISSING_HOLDER)
        Tenant.objects.update(restored_through=Run.objects.aggregate(last=Max("id", default=0))["last"])
        warned = Concat("reason", Value(_APPROVAL_WARNING), output_field=TextField())
        Ask.objects.filter(status="open", kind="approval").update(reason=warned)
        # An approved reply may have been taken up since. One that still waits for approval has the warning.
        asking = Ask.objects.filter(status="open", kind="approval").values("root_run_id")
        Completion.objects.exclude(fingerprint=None).exclude(run_id__in=asking).update(fingerprint=None)
        _skip_overdue_schedules()
        # These may have been ended, used or revoked since the backup.
        for model in (Session, SignInLink, Invitation, PasswordReset, UserToken):
            model.objects.all().delete()
        for tenant_id in Tenant.objects.values_list("id", flat=True) if suspend else ():
            owner_actions.suspend(owner, tenant_id)
        details = {"taken_at": f"{taken_at:%Y-%m-%d %H:%M:%S} UTC", "rows": rows, "lost_calls": lost_calls}
        audit.record_for_installation(owner.name, "backup.restore", "installation", **details)
    return Restored(taken_at, rows, lost_calls)


def _skip_overdue_schedules() -> None:
    now = clock.now_ms()
    for schedule in Schedule.objects.filter(next_at__lte=now):
        Schedule.objects.filter(id=schedule.id).update(
            next_at=cron.next_due(schedule.cron, schedule.timezone, now),
            last_tried_at=clock.to_datetime(now),
            last_error="Skipped, because it may have fired after the restored backup was taken.",
        )
