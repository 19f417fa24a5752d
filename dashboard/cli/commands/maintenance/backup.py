"""`handrail backup`, `restore` and `move-to`: the commands that copy a whole database."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer
from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard import environment
from handrail_server.dashboard.cli import output, startup
from handrail_server.dashboard.environment import URL_VARIABLE


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier backup of that name.")] = False,
) -> None:
    """Write a snapshot of the database to a file.

    This is safe while the server is running.
    """
    if str(file) == "-":
        raise ImproperlyConfigured("A backup can't be written to standard output. Give a file's name.")
    environment.require_database()
    startup.set_up()  # Don't migrate: people take a backup just before they upgrade.
    startup.require_connection()
    from handrail_server.integrations.backups.backup import back_up, count_undecryptable_secrets

    _clean_up_on_sigterm()
    taken_at = back_up(file, replace=force)
    output.note(f"Wrote {file}: {file.stat().st_size / 1e6:,.1f} MB, as of {taken_at:%Y-%m-%d %H:%M:%S} UTC.")
    output.note(
        "The backup holds neither the vault keys nor the secret key. A restore needs the vault keys, so keep "
        "HANDRAIL_VAULT_KEYS, or the data folder's file vault-keys, in a separate place."
    )
    if undecryptable := count_undecryptable_secrets(file):
        output.note(
            f"Warning: the vault keys that this command has don't open {undecryptable:,} of the backup's secrets, "
            "so they wouldn't restore it. Keep the ones that the server runs with."
        )


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `handrail backup`.")],
    suspend: Annotated[bool, typer.Option("--suspend", help="Suspend every tenant, so that no run continues.")] = False,
) -> None:
    """Restore a backup into an empty installation.

    Tool calls that were in flight or queued at the time of the backup count as lost.
    """
    startup.set_up()
    from handrail_server.integrations.backups import backup_file
    from handrail_server.integrations.backups import restore as restoring
    from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER

    _clean_up_on_sigterm()
    with startup.stopped_server_lock(), backup_file.open_verified(file) as opened:
        _migrate_if_empty(URL_VARIABLE)
        with output.progress_callback("Restoring") as progress:
            done = restoring.restore(COMMAND_LINE_OWNER, opened, progress, suspend=suspend)
    when = f"{done.taken_at:%Y-%m-%d %H:%M:%S} UTC"
    output.note(f"Restored {done.rows:,} rows, as of {when}. Tool calls that count as lost: {done.lost_calls:,}.")
    output.note(
        "Handrail has forgotten everything after that time, but side effects in other systems remain. Revoke again the "
        "keys that were revoked since. Runs that were live now ask before each side effect: check whether it has "
        "already run before you approve."
    )
    if suspend:
        output.note("Every tenant is suspended. `handrail tenant resume SLUG` resumes one.")


def move_to(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", envvar=URL_VARIABLE, help="An empty database: postgresql://USER:PASSWORD@HOST/NAME."
        ),
    ],
) -> None:
    """Move the data from SQLite to PostgreSQL.

    Stop the server first.
    """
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
        with output.progress_callback("Moving") as progress:
            rows = move_from(COMMAND_LINE_OWNER, source, progress)
    output.note(
        f"Moved {rows:,} rows, and checked the count. Set {URL_VARIABLE} to that URL, and keep the same secrets."
    )
    output.note(f"{source} is no longer served. Delete it once you trust the move.")


def _migrate_if_empty(given_as: str) -> None:
    """Migrate only an empty database, so that a mistyped URL can't upgrade one that is in use."""
    from handrail_server.integrations.backups.loading import require_empty

    startup.require_connection(given_as)
    require_empty()
    startup.start(migrate=True)


def _clean_up_on_sigterm() -> None:
    """Treat SIGTERM like Ctrl-C, so that `finally` blocks remove any partial work."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
