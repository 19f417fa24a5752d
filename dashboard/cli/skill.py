"""`handrail skill`."""

from pathlib import Path
from typing import Annotated

import typer

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import start
from handrail_server.dashboard.cli.tenant import TenantSlug

app = typer.Typer(help="Skills: instructions that agents read when a task calls for them.", no_args_is_help=True)


@app.command("add")
def add_skill(
    path: Annotated[Path, typer.Argument(metavar="FOLDER_OR_ZIP", help="It holds SKILL.md.")], tenant: TenantSlug
) -> None:
    """Add a skill, or replace the one of the same name, and print its name."""
    start()
    from handrail_server.agents import skill_sources, skills
    from handrail_server.tenants import tenancy

    skill, outcome = skills.save_skill(tenancy.command_line_actor(tenant), skill_sources.from_path(path))
    output.result(skill.name)
    files = f"{skill.file_count} file{'s' * (skill.file_count != 1)}"
    output.note(f"{outcome.capitalize()}, with {files}. An agent has it if its `skills` name it.")


@app.command("list")
def list_skills(tenant: TenantSlug, as_json: output.AsJson = False) -> None:
    """List a tenant's skills."""
    start()
    from handrail_server.agents import skills
    from handrail_server.tenants import tenancy

    found = skills.list_skills(tenancy.get_tenant(tenant))
    rows = [dict(row) for row in found.values("id", "name", "file_count", "size", "updated_at", "description")]
    output.listing(rows, as_json, f"{tenant} has no skills. Add one with `handrail skill add`.")


@app.command("remove")
def remove_skill(name: Annotated[str, typer.Argument(help="From `handrail skill list`.")], tenant: TenantSlug) -> None:
    """Delete a skill. Agents that name it go on without it."""
    start()
    from handrail_server.agents import skills
    from handrail_server.tenants import tenancy

    actor = tenancy.command_line_actor(tenant)
    skill = skills.delete_skill(actor, skills.get_skill_named(actor.tenant.id, name).id)
    output.note(f"Removed '{skill.name}'.")
