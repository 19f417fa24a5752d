"""`handrail backup`, `restore`, `move-to` and `prune`."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard import environment
from handrail_server.dashboard.cli import output, startup
from handrail_server.dashboard.environment import URL_VARIABLE


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier backup of that name.")] = False,
) -> None:
    """Write one snapshot of the database to a file. Safe while serving."""
    if str(file) == "-":
        raise ImproperlyConfigured("A backup can't be written to standard output. Give a file's name.")
    environment.require_database()
    startup.set_up()  # Without migrating: a backup is what one wants before that.
    startup.require_connection()
    from handrail_server.integrations.backups.backup import back_up, count_undecryptable_secrets

    _clean_up_on_sigterm()
    taken_at = back_up(file, replace=force)
    output.note(f"Wrote {file}: {file.stat().st_size / 1e6:,.1f} MB, as of {taken_at:%Y-%m-%d %H:%M:%S} UTC.")
    output.note(
        "It holds neither the vault keys nor the secret key. Keep HANDRAIL_VAULT_KEYS, or the data folder's file "
        "vault-keys, apart from it: a restore needs them."
    )
    if unopened := count_undecryptable_secrets(file):
        output.note(
            f"Warning: the vault keys that this command has don't open {unopened:,} of the backup's secrets, so they "
            "wouldn't restore it. Keep the ones that the server runs with."
        )


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `handrail backup` wrote.")],
    suspend: Annotated[bool, typer.Option("--suspend", help="Suspend every tenant, so that nothing goes out.")] = False,
) -> None:
    """Fill an empty installation from a backup. Tool calls that were out or queued count as lost."""
    startup.set_up()
    from handrail_server.integrations.backups import backup_file
    from handrail_server.integrations.backups import restore as restoring
    from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER

    _clean_up_on_sigterm()
    with startup.stopped_server_lock(), backup_file.open_verified(file) as opened:
        _migrate_if_empty(URL_VARIABLE)
        with _progress("Restoring") as progress:
            done = restoring.restore(COMMAND_LINE_OWNER, opened, progress, suspend=suspend)
    when = f"{done.taken_at:%Y-%m-%d %H:%M:%S} UTC"
    output.note(f"Restored {done.rows:,} rows, as of {when}. Tool calls that count as lost: {done.lost_calls:,}.")
    output.note(
        "All that happened after that is undone here, but not in the world. Revoke again the keys that were revoked "
        "since. Runs that were live now ask before each side effect: check whether it has run before you approve."
    )
    if suspend:
        output.note("Every tenant is suspended. `handrail tenant resume SLUG` lets one go on.")


def move_to(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", envvar=URL_VARIABLE, help="An empty database: postgresql://USER:PASSWORD@HOST/NAME."
        ),
    ],
) -> None:
    """Move the data folder's SQLite database to PostgreSQL. Stop the server first."""
    if environment.read_postgres_url(url) is None:
        raise ImproperlyConfigured(f"The URL must look like {environment.URL_FORM}.")
    if os.environ.pop(URL_VARIABLE, "").strip() not in ("", url.strip()):
        raise ImproperlyConfigured(
            f"{URL_VARIABLE} names another database. Only SQLite is moved: unset it, or use a backup."
        )
    environment.require_database()
    source = environment.database()["NAME"]
    os.environ[URL_VARIABLE] = url
    startup.set_up()
    from handrail_server.integrations.backups.move_to_postgres import move_from
    from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER

    _clean_up_on_sigterm()
    with startup.retiring_sqlite():
        _migrate_if_empty("the URL")
        with _progress("Moving") as progress:
            rows = move_from(COMMAND_LINE_OWNER, source, progress)
    output.note(
        f"Moved {rows:,} rows, and counted them again. Set {URL_VARIABLE} to that URL, and keep the same secrets."
    )
    output.note(f"{source} is no longer served. Delete it once you trust the move.")


def prune(
    slug: Annotated[str | None, typer.Option("--tenant", metavar="SLUG", help="In place of every tenant.")] = None,
    older_than: Annotated[
        int | None, typer.Option(metavar="DAYS", min=0, max=36_500, help="For conversations, in place of the setting.")
    ] = None,
    prompts: Annotated[bool, typer.Option("--prompts", help="Also unused prompts. Stop every node first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Delete now what has outlived each tenant's retention. Safe while serving: live work is never touched."""
    startup.start_existing()
    from handrail_server.integrations.backups import loading
    from handrail_server.integrations.retention import periods as retention
    from handrail_server.integrations.retention import pruning
    from handrail_server.integrations.retention.pruning import TenantPrune
    from handrail_server.integrations.retention.unused_prompts import prune_prompts
    from handrail_server.tenants import tenancy

    tenants = list(tenancy.list_tenants()) if slug is None else [tenancy.get_tenant(slug)]
    verb, owner = "would delete" if dry_run else "deleted", tenancy.COMMAND_LINE_OWNER
    with startup.stopped_server_lock() if prompts else nullcontext():
        if prompts:
            loading.require_no_node()
        prunes = {tenant: TenantPrune(owner.as_admin_of(tenant), older_than) for tenant in tenants}
        if not (prunes := {tenant: each for tenant, each in prunes.items() if each.retention().is_limited}):
            output.note("All is kept for ever. Set a retention under Settings, or give --older-than DAYS.")
        for tenant, each in prunes.items():
            for pause in () if dry_run else each.steps():
                time.sleep(pause)
            tally = retention.count_due(owner.as_admin_of(tenant), each.retention(), None) if dry_run else each.deleted
            output.result(f"{tenant.slug}: {verb} {tally.in_words()}")
        if prompts:
            count = prune_prompts(owner, None if slug is None else tenants[0].id, dry_run=dry_run)
            output.result(f"Unused prompts that it {verb}: {count:,}")
    if not dry_run:
        pruning.sweep_sign_ins()


def _migrate_if_empty(given_as: str) -> None:
    """So that a mistyped URL can't upgrade a database that is in use."""
    from handrail_server.integrations.backups.loading import require_empty

    startup.require_connection(given_as)
    require_empty()
    startup.start(migrate=True)


def _clean_up_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def _progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
