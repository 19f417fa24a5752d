"""`handrail user`, which manages people's accounts and memberships."""

import getpass
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from django.conf import settings
from django.db import transaction

from handrail.address import DEFAULT_URL
from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.commands.tenant import TenantSlug
from handrail_server.dashboard.cli.startup import start
from handrail_server.tenants.base.errors import NotFound

if TYPE_CHECKING:
    from handrail_server.tenants.accounts.grants import Outcome
    from handrail_server.tenants.models import User

app = typer.Typer(help="Manage the people who sign in to the dashboard.", no_args_is_help=True)

Email = Annotated[str, typer.Argument(help="The person's e-mail address.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        "--keep", metavar="TARGET", help="A key, notification or hook to keep working, such as key:3. Repeatable."
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list what would be switched off.")]


@app.command("create")
def create_user(
    email: Email,
    tenant: TenantSlug,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="viewer, operator or admin.")],
    password_stdin: Annotated[bool, typer.Option("--password-stdin", help="Read a password from stdin.")] = False,
) -> None:
    """Add a person to a tenant.

    Without --password-stdin, this prints a single-use sign-in link.
    """
    start()
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.accounts import members

    actor = tenancy.command_line_actor(tenant)
    password = _read_password() if password_stdin else None
    existed = members.find_user(email) is not None
    member = members.add_member(actor, email, role, None if existed else password)
    output.note(f"Added {member.user.email} to {tenant} as {role}.")
    if password is None:
        _print_link(member.user)
    elif existed:
        output.note("They were a user already, so their password is unchanged.")


@app.command("list")
def list_users(
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="SLUG", help="List only this tenant.")] = None,
    as_json: output.AsJson = False,
) -> None:
    """List the members of each tenant, with their roles."""
    start()
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.accounts import members

    slugs = [each.slug for each in tenancy.list_tenants()] if tenant is None else [tenant]
    rows = [
        {"email": member.user.email, "tenant": slug, "role": member.role, "inserted_at": member.inserted_at}
        for slug in slugs
        for member in members.list_members(tenancy.command_line_actor(slug))
    ]
    output.table(rows, as_json, "There are no users. Add one with `handrail user create`.")


@app.command("remove")
def remove_user(email: Email, tenant: TenantSlug, keep: Keep = None, dry_run: DryRun = False) -> None:
    """Remove a person from a tenant.

    This also switches off the keys, notifications and hooks that they created there.
    """
    start()
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.accounts import members

    actor, user = tenancy.command_line_actor(tenant), members.get_user(email)
    if (member := members.list_members(actor).filter(user=user).first()) is None:
        raise NotFound(f"{user.email} is not a member of {tenant}. `handrail user list` shows who is where.")
    with transaction.atomic():
        _, outcome = members.remove_member(actor, member.id, keep=keep or ())
        transaction.set_rollback(dry_run)
    _print_outcome(outcome, dry_run, f"Removed {user.email} from {tenant}.")


@app.command("link")
def link_user(email: Email) -> None:
    """Print a single-use sign-in link, for example after a forgotten password."""
    start()
    from handrail_server.tenants.accounts import members

    _print_link(members.get_user(email))


@app.command("unlink")
def unlink_user(email: Email) -> None:
    """Unlink a person from their OpenID Connect account.

    Their next sign-in through the provider is matched by e-mail address again.
    """
    start()
    from handrail_server.integrations.oidc.accounts import unlink
    from handrail_server.tenants.accounts import members

    output.note("Unlinked." if unlink(members.get_user(email)) else "They have never signed in through a provider.")


@app.command("owner")
def make_owner(
    email: Email,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Remove the owner, and switch off what they created.")
    ] = False,
    keep: Keep = None,
    dry_run: DryRun = False,
) -> None:
    """Make a person an owner of the installation.

    An owner manages all tenants in the dashboard.
    """
    if (keep or dry_run) and not revoke:
        raise typer.BadParameter("--keep and --dry-run go with --revoke")
    start()
    from handrail_server.tenants import owner_actions, tenancy
    from handrail_server.tenants.accounts import members, passwords

    user = members.get_user(email)
    if revoke:
        with transaction.atomic():
            outcome = owner_actions.remove_owner(tenancy.COMMAND_LINE_OWNER, user, keep or ())
            transaction.set_rollback(dry_run)
        _print_outcome(outcome, dry_run, f"{user.email} is no longer an owner.")
        return
    if not user.is_owner:
        with transaction.atomic():
            owner_actions.add_owner(tenancy.COMMAND_LINE_OWNER, user)
            passwords.remove_password(user)
    output.note(f"{user.email} is an owner now.")
    if not user.is_owner:
        output.note("A tenant's admin may have chosen their password, so it is removed. This link sets a new one.")
        _print_link(user)


def _print_outcome(outcome: "Outcome", dry_run: bool, done: str) -> None:
    by_outcome = {"would be switched off" if dry_run else "switched off": outcome.switched_off, "kept": outcome.kept}
    rows = [
        {"target": each.target, "tenant": each.tenant, "what": each.description, "name": each.name, "outcome": label}
        for label, grants in by_outcome.items()
        for each in grants
    ]
    output.table(rows, False, "They made no key, notification or hook that this affects.")
    output.note("Nothing was changed." if dry_run else done)


def _read_password() -> str:
    if sys.stdin.isatty():
        return getpass.getpass()
    return sys.stdin.buffer.read().decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")


def _print_link(user: "User") -> None:
    from handrail_server.tenants.accounts import sign_in_links

    output.result((settings.PUBLIC_URL or DEFAULT_URL) + sign_in_links.link_path(sign_in_links.issue_link(user)))
    output.note(
        f"This link signs {user.email} in once, within {sign_in_links.LIFETIME.total_seconds() / 3600:.0f} hours."
    )
    if not settings.PUBLIC_URL:
        output.note(f"If the server is not at {DEFAULT_URL}, change the address or set HANDRAIL_PUBLIC_URL.")
