"""Registers the commands, and turns any error into one line on stderr.

Nothing here loads Django's settings, so `--help` and `--version` create no data folder.
"""

import sqlite3
import sys
import traceback
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db import Error as DatabaseError

from handrail.client.errors import HandrailError
from handrail_server.dashboard import environment
from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.commands import key, skill, tenant, user
from handrail_server.dashboard.cli.commands.agent_files import apply, export, schema
from handrail_server.dashboard.cli.commands.chat import chat
from handrail_server.dashboard.cli.commands.download import download
from handrail_server.dashboard.cli.commands.eval import eval_suite
from handrail_server.dashboard.cli.commands.init import init
from handrail_server.dashboard.cli.commands.maintenance import backup, import_history, vault_rotate
from handrail_server.dashboard.cli.commands.maintenance.prune import prune
from handrail_server.dashboard.cli.commands.maintenance.verify import verify
from handrail_server.dashboard.cli.commands.pause import pause, pauses, resume
from handrail_server.dashboard.cli.commands.serve import serve
from handrail_server.dashboard.cli.commands.skill import starter_set
from handrail_server.dashboard.cli.startup import start
from handrail_server.tenants.base.errors import RequestError

_INSUFFICIENT_PRIVILEGE = "42501"

app = typer.Typer(
    name="handrail", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(serve)
app.command()(init)
app.command()(chat)
app.command()(download)
app.command()(apply)
app.command()(export)
app.command()(schema)
app.command("eval")(eval_suite)
app.command()(pause)
app.command()(resume)
app.command()(pauses)
app.command()(verify)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(backup.move_to)
app.command()(prune)
app.command()(starter_set)
app.add_typer(tenant.app, name="tenant")
app.add_typer(user.app, name="user")
app.add_typer(key.app, name="key")
app.add_typer(import_history.app, name="import")
app.add_typer(vault_rotate.app, name="vault")
app.add_typer(skill.app, name="skill")


def _print_version(wanted: bool) -> None:
    if wanted:
        output.result(f"handrail {version('handrail')}")
        raise typer.Exit


@app.callback()
def handrail(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """A self-hosted control plane for AI agents."""


@app.command()
def migrate() -> None:
    """Bring the database schema up to date."""
    start(migrate=True)
    output.note("The database is up to date.")


def main() -> NoReturn:
    try:
        sys.exit(app(prog_name="handrail", standalone_mode=False))
    except typer.TyperException as error:
        if type(error).__name__ == "NoArgsIsHelpError":  # Typer doesn't export this class. Its message is the help.
            output.note(error.format_message())
            sys.exit(error.exit_code)
        _fail(f"{error.format_message()} (--help shows the usage)", error.exit_code)
    except (RequestError, HandrailError, ImproperlyConfigured, CommandError, OSError) as error:
        _fail(str(error))
    except DatabaseError as error:
        _fail(_describe_database_error(error))
    except typer.Abort:
        _fail("Interrupted.", 130)
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        _fail(f"Unexpected {type(error).__name__}: {error} (at {where.filename}:{where.lineno})")


def _describe_database_error(error: DatabaseError) -> str:
    """A message for a database error, with advice where the cause is known."""
    cause: BaseException = error
    while isinstance(cause, DatabaseError) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    if isinstance(cause, sqlite3.Error):
        is_full = getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        advice = " Check that its disk has room." if is_full else ""
        return f"Can't use the database in {environment.data_dir()}: {error}.{advice}"
    if getattr(cause, "sqlstate", None) == _INSUFFICIENT_PRIVILEGE:
        advice = "The user in its URL must own the database and its tables."
        return f"Can't use the database: {str(cause).splitlines()[0]}. {advice}"
    return f"Can't use the database: {error}"


def _fail(message: str, code: int = 1) -> NoReturn:
    output.note(f"handrail: {' '.join(message.split())}")
    sys.exit(code)
