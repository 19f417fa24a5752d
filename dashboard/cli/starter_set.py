"""`handrail starter-set`."""

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import start
from handrail_server.dashboard.cli.tenant import TenantSlug


def starter_set(tenant: TenantSlug) -> None:
    """Add an assistant, a sub-agent and a research skill. Nothing is overwritten."""
    start()
    from handrail_server.agents.starter_set import install
    from handrail_server.tenants import tenancy, vault

    actor = tenancy.command_line_actor(tenant)
    output.note(install(actor).summary)
    if not vault.list_models(actor.tenant).filter(is_default=True).exists():
        output.note("The agents use the tenant's default model, and there is none yet. Add one in the vault.")
