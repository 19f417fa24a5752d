"""Deletes the stored prompts that no event refers to any more.

Conversations share prompts, and a running node remembers which ones it has stored and doesn't store them again. So this
is only safe while no node is running.
"""

import re

from django.db import transaction

from handrail_server.integrations.backups.databases import allow_a_long_transaction
from handrail_server.integrations.backups.loading import require_no_node
from handrail_server.runs import bulk
from handrail_server.runs.actions import deletion
from handrail_server.runs.models import Event, Prompt, Task
from handrail_server.tenants import audit
from handrail_server.tenants.roles import Owner

_DIGEST = re.compile(r'"([0-9a-f]{32})"')


def prune_prompts(owner: Owner, tenant_id: int | None, *, dry_run: bool) -> int:
    """Returns the number of unused prompts. If `tenant_id` is None, it covers all tenants."""
    with transaction.atomic():
        if bulk.on_postgres():
            allow_a_long_transaction()
            # With this lock, a node that starts now can't store a prompt until the deletion has committed.
            bulk.query("LOCK TABLE runs_prompt IN EXCLUSIVE MODE")
        require_no_node()
        prompts = Prompt.objects.all() if tenant_id is None else Prompt.objects.filter(tenant_id=tenant_id)
        unreferenced = set(prompts.values_list("digest", flat=True))
        for data in Event.objects.values_list("data", flat=True).iterator(200):
            unreferenced.difference_update(_DIGEST.findall(data))
        for work in Task.objects.filter(run_id=None).values_list("work", flat=True):  # An eval's calls have no events.
            unreferenced.difference_update(_DIGEST.findall(work))
        unused = [key for key in prompts.values_list("tenant_id", "digest") if key[1] in unreferenced]
        if unused and not dry_run:
            for key in unused:
                bulk.query("DELETE FROM runs_prompt WHERE tenant_id = %s AND digest = %s", *key)
            audit.record_for_installation(owner.name, "prompts.prune", "installation", prompts=len(unused))
    deletion.truncate_sqlite_wal()
    return len(unused)
