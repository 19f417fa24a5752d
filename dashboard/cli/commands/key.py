"""`handrail key`, which manages API keys."""

from typing import Annotated

import typer

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import start

app = typer.Typer(help="Manage API keys, for scripts, clients and workers.", no_args_is_help=True)

_Tenant = Annotated[
    str | None,
    typer.Option("--tenant", metavar="SLUG", help="The tenant's slug. Omit it for the installation's own keys."),
]


@app.command("create")
def create_key(
    role: Annotated[
        str | None, typer.Option("--role", metavar="ROLE", help="viewer, operator, admin, client, worker, ci or owner.")
    ] = None,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="SLUG", help="The tenant's slug.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="For a worker that serves every tenant.")] = False,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The key's name in the audit log.")] = None,
    agent: Annotated[
        str | None,
        typer.Option("--agent", metavar="NAME", help="Bind a client key to this agent, for /openai, /mcp and /ag-ui."),
    ] = None,
) -> None:
    """Create an API key, and print it.

    Only the key goes to stdout. It can't be shown again.
    """
    if agent is not None and role not in (None, "client"):
        raise typer.BadParameter("only a client's key can be bound to an --agent")
    if (role := "client" if agent is not None else role) is None:
        raise typer.BadParameter("give the key a --role, or bind it to an --agent")
    if shared and role != "worker":
        raise typer.BadParameter("only a worker's key can be --shared")
    if (shared or role == "owner") != (tenant is None):
        raise typer.BadParameter("an owner's key and a --shared one take no --tenant, and every other key needs it")
    start()
    from handrail_server.agents import keys
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.keys import api_keys

    if tenant is None:
        key, secret = api_keys.create_installation_key(tenancy.COMMAND_LINE_OWNER, name, role)
    else:
        key, secret = keys.create_key(tenancy.command_line_actor(tenant), name, role, agent)
    output.result(secret)
    output.note(f"Created key {key.id}, '{key.name}'. Keep it now: only its hash is stored.")


@app.command("list")
def list_keys(tenant: _Tenant = None, as_json: output.AsJson = False) -> None:
    """List keys, without their secrets."""
    start()
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.keys import api_keys

    if tenant is None:
        found = api_keys.list_installation_keys(tenancy.COMMAND_LINE_OWNER)
    else:
        found = api_keys.list_keys(tenancy.command_line_actor(tenant))
    columns = ("id", "name", "role", "last_four", "inserted_at", "revoked_at", "created_by", "agent_id")
    rows = [dict(row) for row in found.values(*columns)]
    advice = "Create one with `handrail key create`." if tenant else "For a tenant's keys, add `--tenant SLUG`."
    output.table(rows, as_json, f"{tenant or 'The installation itself'} has no keys. {advice}")


@app.command("revoke")
def revoke_key(
    id: Annotated[int, typer.Argument(help="The key's id, from `handrail key list`.")], tenant: _Tenant = None
) -> None:
    """Revoke a key. It stops working at once."""
    start()
    from handrail_server.tenants import tenancy
    from handrail_server.tenants.keys import api_keys

    if tenant is None:
        key = api_keys.revoke_installation_key(tenancy.COMMAND_LINE_OWNER, id)
    else:
        key = api_keys.revoke_key(tenancy.command_line_actor(tenant), id)
    output.note(f"Revoked key {key.id}, '{key.name}'.")
