"""`handrail key`."""

from typing import Annotated

import typer

from dashboard.cli import output
from dashboard.cli.startup import start
from dashboard.cli.tenant import TenantSlug

app = typer.Typer(help="API keys, for scripts, clients and workers.", no_args_is_help=True)


@app.command("create")
def create_key(
    tenant: TenantSlug,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="viewer, operator, admin, client or worker.")],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Its name in the audit log.")] = None,
) -> None:
    """Create a key, and print it alone. It can't be shown again."""
    start()
    from tenants import keys, tenancy

    key, secret = keys.create_key(tenancy.command_line_actor(tenant), name, role)
    output.result(secret)
    output.note(f"Created key {key.id}, '{key.name}'. Keep it now: only its hash is stored.")


@app.command("list")
def list_keys(tenant: TenantSlug, as_json: output.AsJson = False) -> None:
    """List a tenant's keys, without their secrets."""
    start()
    from tenants import keys, tenancy

    found = keys.list_keys(tenancy.command_line_actor(tenant))
    rows = [dict(row) for row in found.values("id", "name", "role", "last_four", "inserted_at", "revoked_at")]
    output.listing(rows, as_json, f"{tenant} has no keys. Create one with `handrail key create`.")


@app.command("revoke")
def revoke_key(id: Annotated[int, typer.Argument(help="From `handrail key list`.")], tenant: TenantSlug) -> None:
    """Stop a key from working, at once."""
    start()
    from tenants import keys, tenancy

    key = keys.revoke_key(tenancy.command_line_actor(tenant), id)
    output.note(f"Revoked key {key.id}, '{key.name}'.")
