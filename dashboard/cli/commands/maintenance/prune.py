"""`handrail prune`, which enforces retention now. A running server also does so every hour."""

import time
from contextlib import nullcontext
from typing import Annotated

import typer

from handrail_server.dashboard.cli import output, startup


def prune(
    slug: Annotated[str | None, typer.Option("--tenant", metavar="SLUG", help="Prune only this tenant.")] = None,
    older_than: Annotated[
        int | None, typer.Option(metavar="DAYS", min=0, max=36_500, help="Use this retention period for conversations.")
    ] = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Also delete unused prompts. Stop every node first.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be deleted.")] = False,
) -> None:
    """Delete history that is past its retention period.

    This is safe while the server is running. Live runs are never deleted.
    """
    startup.start_existing()
    from handrail_server.integrations.backups import loading
    from handrail_server.integrations.retention import periods, pruning
    from handrail_server.integrations.retention.unused_prompts import prune_prompts
    from handrail_server.tenants import tenancy

    tenants = list(tenancy.list_tenants()) if slug is None else [tenancy.get_tenant(slug)]
    verb, owner = "would delete" if dry_run else "deleted", tenancy.COMMAND_LINE_OWNER
    with startup.stopped_server_lock() if prompts else nullcontext():
        if prompts:
            loading.require_no_node()
        prunes = {tenant: pruning.TenantPrune(owner.as_admin_of(tenant), older_than) for tenant in tenants}
        if not (prunes := {tenant: each for tenant, each in prunes.items() if each.retention().is_limited}):
            output.note(
                "Everything is kept for ever. Set a retention period under Settings, or give --older-than DAYS."
            )
        for tenant, each in prunes.items():
            for pause in () if dry_run else each.steps():
                time.sleep(pause)
            counts = periods.count_due(owner.as_admin_of(tenant), each.retention(), None) if dry_run else each.deleted
            output.result(f"{tenant.slug}: {verb} {counts.in_words()}")
        if prompts:
            count = prune_prompts(owner, None if slug is None else tenants[0].id, dry_run=dry_run)
            output.result(f"Unused prompts that it {verb}: {count:,}")
    for pause in () if dry_run else pruning.sweep():
        time.sleep(pause)
