"""`handrail starter-set`."""

from dashboard.cli import output
from dashboard.cli.startup import start
from dashboard.cli.tenant import TenantSlug


def starter_set(tenant: TenantSlug) -> None:
    """Add an assistant, a sub-agent and a research skill. Nothing is overwritten."""
    start()
    from agents.starter_set import install
    from tenants import tenancy, vault

    actor = tenancy.command_line_actor(tenant)
    output.note(install(actor).summary)
    if not vault.list_models(actor.tenant).filter(is_default=True).exists():
        output.note("The agents use the tenant's default model, and there is none yet. Add one in the vault.")
